"""Hardware facts, presets and detection."""

from tvmops.targets.cpu import CpuTarget

Target = CpuTarget
_V3 = frozenset({"sse4.1", "sse4.2", "avx", "avx2", "fma", "f16c", "bmi", "bmi2"})


def get_target(name: "str | Target" = "native") -> Target:
    return name if isinstance(name, CpuTarget) else CpuTarget("znver3", "x86_64", "znver3", _V3, l2_bytes=512 << 10)
