"""Where kernels are timed."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tvmops.errors import InputError
from tvmops.library.status import thread_count
from tvmops.runtime.devices import open_device
from tvmops.runtime.devices.base import Device, LoadedKernel
from tvmops.runtime.devices.cpus import Cpus
from tvmops.schedules import Config
from tvmops.targets import Target
from tvmops.testing.case import Case

# An OpenCL driver may finish compiling at the first launch.
_DRIVER_SECONDS = 60


class Site(NamedTuple):
    device: Device
    target: Target
    threads: int
    cc: str | None = None

    @contextlib.contextmanager
    def load_checked(self, library: Path, config: Config, case: Case, timeout: float = 600) -> Iterator[LoadedKernel]:
        """The kernel, ready to be timed, once it has written the right output into a poisoned buffer."""
        grace = _DRIVER_SECONDS if self.target.api else 0
        with self.device.load(library, case.weights, case.bias, self.threads) as kernel:
            case.check(kernel.run(case.input, case.poisoned_output(), timeout=timeout + grace), config)
            yield kernel


@contextlib.contextmanager
def open_site(
    device: str | Device | None,
    target: str | Target,
    threads: int | None,
    cpus: Cpus = None,
    cc: str | None = None,
) -> Iterator[Site]:
    """The target "native" and the default thread count are those of the device. An open device is left open."""
    threads = None if threads is None else thread_count(threads)
    if device == "qemu" or (isinstance(device, Device) and device.emulated):
        raise InputError("an emulator's times mean nothing, so it can only validate. Time kernels on a real device")
    with contextlib.ExitStack() as stack:
        if not isinstance(device, Device):
            device = stack.enter_context(open_device(device, target=target, cpus=cpus, cc=cc))
        resolved = device.resolve(target)
        yield Site(device, resolved, resolved.threads(threads or device.cores), cc)
