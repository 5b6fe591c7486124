"""What the testers, the tuner and the benchmarks need from a machine that runs kernels."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Self

import numpy as np

from tvmops.targets import Target


class Closing(ABC):
    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class LoadedKernel(Closing):
    """A library on a device, with its weights packed.

    Its methods raise KernelCrash if the kernel dies or outlasts `timeout` seconds. That loses every kernel loaded on
    the device, which stays usable. They raise DeviceError if the device itself is lost.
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


class Device(Closing):
    model: str  # as a tuning log names it
    target: Target  # what "native" means here
    cores: int
    emulated: bool = False  # its times mean nothing
    is_local: bool = False  # it shares its cores with the compiler

    @abstractmethod
    def load(
        self, library: Path, weights: np.ndarray | None, bias: np.ndarray | None, threads: int, guard: bool = False
    ) -> LoadedKernel:
        """Loads a library from `codegen.build_library`. Several may be loaded at once.

        With `guard`, each run is made twice: with a protected page after every buffer, and before it.
        """
