"""The facts about a CPU that schedules and the C entry points depend on."""

from dataclasses import dataclass
from typing import Literal

Architecture = Literal["x86_64", "aarch64", "armv7"]

CACHE_LINE_BYTES = 64


@dataclass(frozen=True)
class CpuTarget:
    """Generated code uses the instruction sets in `features` and no others. `cpu` only guides LLVM's scheduling."""

    name: str
    arch: Architecture
    cpu: str
    features: frozenset[str]  # by LLVM's names
    l1_bytes: int = 32 << 10
    l2_bytes: int = 256 << 10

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
        return self.arch != "x86_64"

    @property
    def adds_outpace_multiplies(self) -> bool:
        """Whether an integer multiply is worth trading for an addition: most vector pipes add, but few multiply."""
        return self.cpu in ("znver2", "znver3")

    @property
    def triple(self) -> str:
        """With all four parts. TVM does not normalize it, so LLVM would miss the system's conventions."""
        return "armv7l-unknown-linux-gnueabihf" if self.arch == "armv7" else f"{self.arch}-unknown-linux-gnu"

    def __str__(self) -> str:
        return self.name
