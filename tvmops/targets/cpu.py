"""The facts about a CPU that schedules and the C entry points depend on."""

from dataclasses import dataclass
from typing import Literal

Architecture = Literal["x86_64", "aarch64", "armv7"]

CACHE_LINE_BYTES = 64


@dataclass(frozen=True)
class InstructionSet:
    """Generated code uses the extensions in `features` and no others."""

    arch: Architecture
    features: frozenset[str]  # by LLVM's names

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx" in self.features else 16

    @property
    def lanes(self) -> int:
        """32-bit elements in a vector."""
        return self.vector_bytes // 4

    @property
    def registers(self) -> int:
        return 32 if self.arch == "aarch64" or "avx512f" in self.features else 16

    @property
    def multiplies_by_lane(self) -> bool:
        """Whether a multiply takes one operand from a lane of a register, so that one load serves several."""
        return "neon" in self.features

    def __repr__(self) -> str:
        return f"InstructionSet({self.arch!r}, {sorted(self.features)})"


@dataclass(frozen=True)
class Core:
    """What makes one config faster than another on a CPU. None of it changes which code runs there."""

    model: str  # by LLVM's name
    l1_bytes: int
    l2_bytes: int
    family: str  # names its cost table

    @property
    def is_in_order(self) -> bool:
        return self.model in ("cortex-a7", "cortex-a53", "cortex-a55", "cortex-a510", "cortex-a520")

    @property
    def adds_outpace_multiplies(self) -> bool:
        """Whether an integer multiply is worth trading for an addition: most vector pipes add, but few multiply."""
        return self.model in ("znver2", "znver3")
