"""Tells a machine's target and model from its /proc/cpuinfo."""

from collections.abc import Collection
from dataclasses import dataclass

from tvmops.errors import DeviceError
from tvmops.targets.cpu import Architecture
from tvmops.targets.presets import LEVELS, PRESETS
from tvmops.targets.target import Target

# Linux's names for instruction sets, where they differ from LLVM's.
_FLAGS = {
    "sse4_1": "sse4.1",
    "sse4_2": "sse4.2",
    "bmi1": "bmi",
    "avx_vnni": "avxvnni",
    "avx512_vnni": "avx512vnni",
    "asimd": "neon",
    "asimddp": "dotprod",
    "asimdhp": "fullfp16",
    "vfpv4": "vfp4",
}

# Family 6, by model. Of several presets, the first whose instruction sets the CPU has.
_INTEL = {
    ("nehalem",): (26, 30, 31, 37, 44, 46, 47),
    ("haswell",): (60, 61, 63, 69, 70, 71, 79, 86),
    ("skylake",): (78, 94, 142, 158, 165, 166),
    ("cascadelake", "skylake-avx512"): (85,),
    ("icelake",): (106, 108, 140, 141),
    ("alderlake",): (151, 154, 183, 186, 191),
    ("sapphirerapids",): (143, 173, 174, 207),
}
_AMD_FAMILIES = {23: ("znver2",), 25: ("znver4", "znver3"), 26: ("znver5",)}
_FIRST_ZEN2_MODEL = 48

# Arm's own designs, by part number.
_ARM_PARTS = {
    "0xc07": "cortex-a7",
    "0xd03": "cortex-a53",
    "0xd05": "cortex-a55",
    "0xd08": "cortex-a72",
    "0xd09": "cortex-a73",
    "0xd0a": "cortex-a75",
    "0xd0b": "cortex-a76",
    "0xd0c": "neoverse-n1",
    "0xd0d": "cortex-a77",
    "0xd40": "neoverse-v1",
    "0xd41": "cortex-a78",
    "0xd42": "cortex-a78",
    "0xd44": "cortex-x1",
    "0xd46": "cortex-a510",
    "0xd47": "cortex-a710",
    "0xd48": "cortex-x2",
    "0xd49": "neoverse-n2",
    "0xd4d": "cortex-a715",
    "0xd4e": "cortex-x3",
    "0xd4f": "neoverse-v2",
    "0xd80": "cortex-a520",
    "0xd81": "cortex-a720",
    "0xd82": "cortex-x4",
    "0xd85": "cortex-x925",
    "0xd87": "cortex-a725",
}
# Qualcomm's Kryo cores that are Arm's designs under other numbers.
_KRYO_PARTS = {
    "0x800": "cortex-a73",
    "0x801": "cortex-a53",
    "0x802": "cortex-a75",
    "0x803": "cortex-a55",
    "0x804": "cortex-a76",
    "0x805": "cortex-a55",
}
_PARTS_BY_IMPLEMENTER = {"0x41": _ARM_PARTS, "0x51": _KRYO_PARTS}


@dataclass(frozen=True)
class Machine:
    model: str  # as a tuning log names it
    target: Target
    features: frozenset[str]  # all that it has, which may be more than its target uses

    def can_run(self, target: Target) -> bool:
        return target.arch == self.target.arch and target.isa.features <= self.features


def detect(arch: Architecture, cpuinfo: str, cpus: Collection[int]) -> Machine:
    """The machine as a process of architecture `arch` sees it when it is confined to `cpus`."""
    blocks = [_fields(block) for block in cpuinfo.split("\n\n")]
    cores = [block for block in blocks if block.get("processor", "").isdigit()]
    cores = [core for core in cores if int(core["processor"]) in cpus] or cores or [{}]
    features = frozenset.intersection(*(_features(arch, core) for core in cores))
    model, names = _identify_x86(cores[0]) if arch == "x86_64" else _identify_arm(cores, blocks)
    own = [target for name in names for target in PRESETS.values() if target.name in (name, f"{name}:armv7")]
    for target in (*own, *reversed(LEVELS)):
        if target.arch == arch and target.isa.features <= features:
            return Machine(model, target, features)
    raise DeviceError(f"the CPU {model!r} has neither SSE4.1 nor NEON; tvmops needs one of them")


def _fields(block: str) -> dict[str, str]:
    pairs = (line.partition(":") for line in block.splitlines())
    return {name.strip(): " ".join(value.split()) for name, _, value in pairs}


def _features(arch: Architecture, core: dict[str, str]) -> frozenset[str]:
    flags = (core.get("flags") or core.get("Features", "")).split()
    # A 64-bit kernel may show its own flags to a 32-bit process.
    implied = ["vfp4"] if arch == "armv7" and "asimd" in flags else []
    return frozenset(_FLAGS.get(flag, flag) for flag in flags + implied)


def _identify_x86(core: dict[str, str]) -> tuple[str, tuple[str, ...]]:
    vendor = core.get("vendor_id")
    family, model = (int(core[name]) if core.get(name, "").isdigit() else 0 for name in ("cpu family", "model"))
    names: tuple[str, ...] = ()
    if vendor == "GenuineIntel" and family == 6:
        names = next((presets for presets, models in _INTEL.items() if model in models), ())
    elif vendor == "AuthenticAMD" and (family != 23 or model >= _FIRST_ZEN2_MODEL):
        names = _AMD_FAMILIES.get(family, ())
    # Hypervisors give one name to many generations.
    return f"{core.get('model name', 'x86')} (family {family} model {model})", names


def _identify_arm(cores: list[dict[str, str]], blocks: list[dict[str, str]]) -> tuple[str, tuple[str, ...]]:
    parts = set()
    for core in cores:
        implementer, part = core.get("CPU implementer", "?"), core.get("CPU part", "?")
        parts.add(_PARTS_BY_IMPLEMENTER.get(implementer, {}).get(part, f"{implementer}:{part}"))
    board = next((block["Model"] for block in blocks if "Model" in block), "Arm")
    fastest_first = tuple(name for name in reversed(PRESETS) if name in parts)
    return f"{board} ({' + '.join(sorted(parts))})", fastest_first
