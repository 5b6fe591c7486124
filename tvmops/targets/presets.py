"""The named targets. A name fixes every fact, so a tuning log needs to hold only the name."""

from dataclasses import replace

from tvmops.errors import unknown
from tvmops.targets.cpu import Architecture, Core, InstructionSet
from tvmops.targets.target import Target

_V2 = frozenset({"sse4.1", "sse4.2"})
_V3 = _V2 | {"avx", "avx2", "fma", "f16c", "bmi", "bmi2"}
_V3_VNNI = _V3 | {"avxvnni"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
_V4_VNNI = _V4 | {"avx512vnni"}
_NEON = frozenset({"neon"})
_VFP4 = _NEON | {"vfp4"}
_DOT = _NEON | {"dotprod", "fullfp16"}
_I8MM = _DOT | {"i8mm"}


def _family(arch: Architecture, features: frozenset[str]) -> str:
    if arch == "x86_64":
        return "avx512" if "avx512f" in features else "avx2"
    return "armv7" if arch == "armv7" else "dotprod" if "dotprod" in features else "neon"


def _target(name: str, arch: Architecture, features: frozenset[str], l1: int, l2: int, cpu: str = "") -> Target:
    """Caches are in KiB: what one core can count on where they are shared or vary by chip."""
    return Target(name, InstructionSet(arch, features), Core(cpu or name, l1 << 10, l2 << 10, _family(arch, features)))


# For CPUs without a preset of their own, from the fewest instruction sets to the most.
LEVELS = (
    _target("penryn", "x86_64", frozenset({"sse4.1"}), 32, 1024),
    _target("x86-64-v2", "x86_64", _V2, 32, 256),
    _target("x86-64-v3", "x86_64", _V3, 32, 256),
    _target("x86-64-v3-vnni", "x86_64", _V3_VNNI, 32, 1024, cpu="x86-64-v3"),
    _target("x86-64-v4", "x86_64", _V4, 32, 1024),
    _target("x86-64-v4-vnni", "x86_64", _V4_VNNI, 32, 1024, cpu="x86-64-v4"),
    _target("armv7-a", "armv7", _NEON, 32, 128, cpu="cortex-a9"),
    _target("armv7-a-vfp4", "armv7", _VFP4, 32, 128, cpu="cortex-a7"),
    _target("armv8-a", "aarch64", _NEON, 32, 256, cpu="generic"),
    _target("armv8.2-a", "aarch64", _DOT, 32, 256, cpu="generic"),
    _target("armv8.6-a", "aarch64", _I8MM, 32, 256, cpu="generic"),
)

_X86 = (
    _target("nehalem", "x86_64", _V2, 32, 256),
    _target("haswell", "x86_64", _V3, 32, 256),
    _target("skylake", "x86_64", _V3, 32, 256),
    _target("alderlake", "x86_64", _V3_VNNI, 48, 1280),
    _target("skylake-avx512", "x86_64", _V4, 32, 1024),
    _target("cascadelake", "x86_64", _V4_VNNI, 32, 1024),
    _target("icelake", "x86_64", _V4_VNNI, 48, 1280, cpu="icelake-server"),
    _target("sapphirerapids", "x86_64", _V4_VNNI | _V3_VNNI, 48, 2048),
    _target("znver2", "x86_64", _V3, 32, 512),
    _target("znver3", "x86_64", _V3, 32, 512),
    _target("znver4", "x86_64", _V4_VNNI, 32, 1024),
    _target("znver5", "x86_64", _V4_VNNI | _V3_VNNI, 48, 1024),
)

# These can also run a 32-bit system.
_ARM_BOTH = (
    _target("cortex-a53", "aarch64", _NEON, 32, 128),
    _target("cortex-a55", "aarch64", _DOT, 32, 128),
    _target("cortex-a72", "aarch64", _NEON, 32, 256),
    _target("cortex-a73", "aarch64", _NEON, 64, 256),
    _target("cortex-a75", "aarch64", _DOT, 64, 256),
    _target("cortex-a76", "aarch64", _DOT, 64, 512),
    _target("cortex-a77", "aarch64", _DOT, 64, 256),
    _target("cortex-a78", "aarch64", _DOT, 64, 256),
    _target("cortex-x1", "aarch64", _DOT, 64, 1024),
    _target("neoverse-n1", "aarch64", _DOT, 64, 1024),
)

# Slow cores come before fast ones, which detection relies on where a chip has both.
_ARM = (
    _target("cortex-a7", "armv7", _VFP4, 32, 128),
    *_ARM_BOTH,
    *(_target(f"cortex-{core}", "aarch64", _I8MM, 32, 128) for core in ("a510", "a520")),
    *(_target(f"cortex-{core}", "aarch64", _I8MM, 32, 256) for core in ("a710", "a715", "a720", "a725")),
    *(_target(f"cortex-{core}", "aarch64", _I8MM, 64, 1024) for core in ("x2", "x3", "x4", "x925")),
    _target("apple-m1", "aarch64", _DOT, 128, 2048, cpu="generic"),
    _target("apple-m2", "aarch64", _I8MM, 128, 2048, cpu="generic"),
    _target("neoverse-n2", "aarch64", _I8MM, 64, 1024),
    _target("neoverse-v1", "aarch64", _I8MM, 64, 1024),
    _target("neoverse-v2", "aarch64", _I8MM, 64, 1024),
    *(Target(f"{x.name}:armv7", InstructionSet("armv7", _VFP4), replace(x.core, family="armv7")) for x in _ARM_BOTH),
)

PRESETS = {target.name: target for target in (*LEVELS, *_X86, *_ARM)}

_BOARDS = {"zero-2": "cortex-a53", "3": "cortex-a53", "4": "cortex-a72", "5": "cortex-a76"}
ALIASES = {
    "icelake-server": "icelake",
    "cortex-a7:armv7": "cortex-a7",
    "raspberry-pi-2": "cortex-a7",
    **{f"raspberry-pi-{board}{form}": core + form for board, core in _BOARDS.items() for form in ("", ":armv7")},
}


def preset(name: object) -> Target:
    key = str(name).lower()
    if (target := PRESETS.get(ALIASES.get(key, key))) is None:
        raise unknown("target", name, ["native", "opencl", "cuda", *PRESETS, *ALIASES])
    return target
