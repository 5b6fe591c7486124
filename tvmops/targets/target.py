"""A target: an instruction set, a system and a device."""

from dataclasses import dataclass

from tvmops.targets.cpu import Architecture, Core, InstructionSet
from tvmops.targets.gpu import Api, Gpu
from tvmops.targets.systems import LINUX, System


@dataclass(frozen=True)
class Target:
    """For a GPU, the instruction set is that of the CPU that drives it, and packs its weights."""

    name: str
    isa: InstructionSet
    device: Core | Gpu
    system: System = LINUX

    @property
    def arch(self) -> Architecture:
        return self.isa.arch

    @property
    def api(self) -> Api | None:
        """That of its GPU, or None for a CPU."""
        return self.device.api if isinstance(self.device, Gpu) else None

    @property
    def core(self) -> Core:
        assert isinstance(self.device, Core)
        return self.device

    @property
    def gpu(self) -> Gpu:
        assert isinstance(self.device, Gpu)
        return self.device

    @property
    def tensor_alignment(self) -> int:
        """The bytes to which its kernels expect pointers to be aligned: CUDA's widest load."""
        return 16 if self.api == "cuda" else 1

    def threads(self, wanted: int) -> int:
        """The CPU threads that a kernel runs on. One drives a GPU."""
        return 1 if self.api else wanted

    def __str__(self) -> str:
        return self.name
