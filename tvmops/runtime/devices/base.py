"""What the testers, the tuner and the benchmarks need from a machine that runs kernels."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Self

import numpy as np

from tvmops.errors import DeviceError
from tvmops.targets import Target, api_of, get_target, is_native
from tvmops.targets.gpu_presets import driven_by


class Closing(ABC):
    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class LoadedKernel(Closing):
    """A library on a device, with its weights packed.

    Its methods raise KernelCrash if the kernel dies or outlasts `timeout` seconds. The device and its other kernels
    stay usable. A dropped connection is made again and the call repeated; DeviceError means that this failed too.
    """

    @abstractmethod
    def run(
        self, x: np.ndarray, out: np.ndarray, shape: tuple[int, int, int] | None = None, timeout: float = 600
    ) -> np.ndarray:
        """The output buffer after one run. `x` and `out` are flat, gaps included; `out` is the initial content.

        `shape` is another (batch, height, width), for a resizable library.
        """

    @abstractmethod
    def time(self, repeats: int, timeout: float = 600) -> float:
        """Mean seconds of `repeats` runs on the buffers of the last `run`, by the device's own clock."""

    def profile(self, repeats: int, timeout: float = 600) -> np.ndarray:
        """Like `time`, but from a run's start to the end of each of its launches. Only a GPU's kernels have this."""
        raise NotImplementedError


class Device(Closing):
    """One machine. It and its kernels serve one thread at a time."""

    model: str  # as a tuning log names it
    target: Target  # what "native" means here
    cores: int
    emulated: bool = False  # its times mean nothing
    is_local: bool = False  # it shares its cores with the compiler

    @abstractmethod
    def load(
        self, library: Path, weights: np.ndarray | None, bias: np.ndarray | None, threads: int, guard: bool = False
    ) -> LoadedKernel:
        """Loads a library from `library.loadable.build_library`. Several may be loaded at once.

        With `guard`, each run is made twice: with a protected page after every buffer, and before it.
        If the two outputs differ, `run` raises CheckError.
        """

    def memory_meter(self) -> Callable[[], int]:
        """Starts a fresh process for the kernels. The function then tells how much its private memory has grown."""
        raise NotImplementedError

    def can_run(self, target: Target) -> bool:
        return target == self.target

    def resolve(self, target: str | Target) -> Target:
        """What to build for, when the user has named `target` for this device."""
        if str(target).lower() != "native" and api_of(target) != api_of(self.target):
            raise DeviceError(f"the device {self.model!r} was opened for {self.target}, and cannot run {target}")
        wanted = self.target if is_native(target) else get_target(target)
        return driven_by(wanted, self.target.arch)

    def replicas(self) -> "list[Device]":
        """This device, then the other free boards of the same model if it belongs to a farm.

        Each may be driven from a thread of its own. One that raises DeviceError is lost, and the others go on.
        Closing this device closes them all.
        """
        return [self]
