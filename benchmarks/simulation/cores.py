"""The cores that can be simulated.

llvm-mca's in-order models, A53 and A55, miss how hand-written assembly pairs its instructions, so they are left out.
Its figure for `smmla` on Neoverse V2 differs from Arm's optimization guide; there, compare instruction counts.
"""

from typing import NamedTuple


class Core(NamedTuple):
    emulated: str  # qemu's CPU
    model: str  # llvm-mca's
    part: int  # by which XNNPACK chooses its kernels
    triple: str = "aarch64"

    @property
    def is_64_bit(self) -> bool:
        return self.triple == "aarch64"


# By the name of the target. Neoverse N1 is the server form of Cortex-A76, and LLVM has a model only for that.
CORES = {
    "cortex-a72": Core("cortex-a72", "cortex-a72", 0xD08),
    "cortex-a76": Core("cortex-a76", "neoverse-n1", 0xD0B),
    "neoverse-v2": Core("max,sve=off,sme=off", "neoverse-v2", 0xD4F),
    "cortex-a72:armv7": Core("cortex-a15", "cortex-a72", 0xD08, "armv8a-linux-gnueabihf"),
}
