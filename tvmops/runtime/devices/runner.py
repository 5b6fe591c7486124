"""What all devices share: each is a runner at the end of a link, which is made again when it breaks."""

import contextlib
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from tvmops.errors import CheckError, DeviceError, InputError, KernelCrash
from tvmops.library.loadable import build_support
from tvmops.library.status import Status, thread_count
from tvmops.runtime.devices.base import Device, LoadedKernel
from tvmops.runtime.devices.cpus import parse_cpus
from tvmops.runtime.devices.protocol import (
    DESCRIPTION,
    Command,
    Link,
    LinkLost,
    Part,
    Placement,
    Reply,
    exchange,
    read_reply,
)
from tvmops.targets import Target
from tvmops.targets.cpu import Architecture
from tvmops.targets.detect import Machine, detect
from tvmops.targets.gpu import Api, Description, can_launch
from tvmops.targets.gpu_host import DRIVERS, INSTALL, text_of
from tvmops.targets.gpu_presets import target_for
from tvmops.targets.host import elf_architecture, private_bytes
from tvmops.toolchain.compilers import Compiler, find_toolchain

Result = TypeVar("Result")
REBOOT_SECONDS = 180.0
_LOAD_SECONDS = 600


def runner_program(arch: Architecture, cc: Compiler, api: Api | None) -> Path:
    sources = ["systems/linux.c", *(["gpu/runtime.c", "runner/gpu_runner.c"] if api else ["runner/runner.c"])]
    return build_support(find_toolchain(arch, cc), sources, is_program=True, api=api)


class RunnerDevice(Device):
    patience = 0.0  # seconds for which a lost device is tried again

    def __init__(self, name: str, cpus: Sequence[int], cc: Compiler, api: Api | None = None) -> None:
        """With `api`, the device is the machine's GPU."""
        self.name, self._cpus, self._cc, self._api = name, cpus, cc, api
        self._gpu: Description | None = None
        self._link: Link | None = None
        self._closed = False
        # Replaced whenever the runner forgets its kernels.
        self.session = object()
        try:
            self.machine = self._connect()
        except LinkLost as error:
            if api and DRIVERS[api] in str(error):
                raise self._no_gpu(api) from None
            raise DeviceError(f"cannot reach {name}: {error}") from None
        self.model, self.target = self.machine.model, self.machine.target

    @abstractmethod
    def _start_runner(self, arguments: list[str]) -> Architecture:
        """Starts the device's `_runner_for` with these arguments, at the end of a new `_link`."""

    def _runner_for(self, arch: Architecture) -> Path:
        return runner_program(arch, self._cc, self._api)

    def _architecture_of(self, shell: bytes | bytearray) -> Architecture:
        """From the start of the device's shell."""
        if not (arch := elf_architecture(bytes(shell))):
            raise DeviceError(f"{self.name} is not a Linux system for x86-64, AArch64 or 32-bit Arm")
        return arch

    def _identify(self, arch: Architecture) -> Machine:
        status = dict(line.partition(":")[::2] for line in self._read_file("/proc/self/status").splitlines())
        return detect(arch, self._read_file("/proc/cpuinfo"), parse_cpus(status.get("Cpus_allowed_list")))

    def _identify_gpu(self, api: Api, arch: Architecture) -> Machine:
        if not (data := self.request(Command.DESCRIBE, _LOAD_SECONDS).data):
            raise self._no_gpu(api)
        model, *limits = DESCRIPTION.unpack(data)
        self._gpu, self.cores = Description(text_of(model), *limits), 1
        return Machine(self._gpu.model, target_for(self._gpu, arch), frozenset())

    def _no_gpu(self, api: Api) -> DeviceError:
        return DeviceError(f"{self.name} has no {api} device: {INSTALL[api]}")

    def can_run(self, target: Target) -> bool:
        if target.api:
            return self._gpu is not None and can_launch(self._gpu, target.gpu)
        return self._gpu is None and self.machine.can_run(target)

    def _read_file(self, path: str) -> str:
        return self.request(Command.READ_FILE, 10, parts=[path.encode() + b"\0"]).data.decode(errors="replace")

    def memory_meter(self) -> Callable[[], int]:
        def used() -> int:
            return private_bytes(self.persist(lambda: self._read_file("/proc/self/status")))

        if self.is_local:  # A board might ask for its password again.
            self._disconnect()
        before = used()
        return lambda: used() - before

    def _connect(self) -> Machine:
        try:
            arch = self._start_runner([str(cpu) for cpu in self._cpus])
            assert self._link
            greeting = read_reply(self._link)
            if greeting.status:
                raise InputError(f"cpus is {list(self._cpus)}, but {self.name} does not offer all of those")
            self.cores = greeting.value
            return self._identify_gpu(self._api, arch) if self._api else self._identify(arch)
        except BaseException:
            self._disconnect()
            raise

    def _reconnect(self) -> None:
        if self._closed:
            raise DeviceError(f"{self.name} is closed")
        deadline = time.monotonic() + self.patience
        while True:
            try:
                machine = self._connect()
                break
            except LinkLost as error:
                if time.monotonic() >= deadline:
                    self.patience = 0  # it is gone, so later calls need not wait as well
                    raise DeviceError(f"lost {self.name}: {error}") from None
                time.sleep(1)
        if machine.model != self.model:
            self._disconnect()
            raise DeviceError(f"{self.name} was {self.model!r}, but is now {machine.model!r}")

    def _disconnect(self) -> None:
        link, self._link, self.session = self._link, None, object()
        if link:
            link.close()

    def request(
        self,
        command: Command,
        timeout: float,
        kernel: int = 0,
        arguments: Sequence[int] = (),
        parts: Sequence[Part] = (),
    ) -> Reply:
        assert self._link
        try:
            reply = exchange(self._link, command, timeout, kernel, arguments, parts)
        except BaseException:
            self._disconnect()  # also after Ctrl-C, which may leave half a message in the stream
            raise
        if reply.is_last:
            self._disconnect()
        if reply.status == Status.UNSUPPORTED_CPU:
            raise DeviceError(f"{self.name} ({self.target}) lacks an instruction set of the kernel's target")
        try:
            return reply.checked(timeout)
        except KernelCrash:
            self.session = object()
            raise

    def persist(self, action: Callable[[], Result]) -> Result:
        """Runs `action`, and once more on a new link if this one breaks."""
        for _ in range(2):
            if self._link is None:
                self._reconnect()
            try:
                return action()
            except LinkLost as error:
                cause = error
        raise DeviceError(f"lost {self.name} twice over one kernel: {cause}")

    def load(
        self, library: Path, weights: np.ndarray | None, bias: np.ndarray | None, threads: int, guard: bool = False
    ) -> LoadedKernel:
        parts, threads = (Path(library).read_bytes(), weights, bias), thread_count(threads)
        if not guard:
            return _RunnerKernel(self, parts, threads, Placement.PLAIN)
        placements = (Placement.GUARD_AFTER, Placement.GUARD_BEFORE)
        return _GuardedKernel(*(_RunnerKernel(self, parts, threads, placement) for placement in placements))

    def close(self) -> None:
        self._closed = True
        self._disconnect()


class _RunnerKernel(LoadedKernel):
    """Remembers how it was loaded and last run, to restore itself after another kernel's crash or a lost link."""

    def __init__(self, device: RunnerDevice, parts: Sequence[Part], threads: int, placement: Placement) -> None:
        self._device, self._parts, self._arguments = device, parts, (threads, placement)
        self._loaded_in: object = None
        self._last_run: tuple[Sequence[int], Sequence[Part]] | None = None
        self._has_buffers = False
        device.persist(self._load)

    def _load(self) -> None:
        if self._loaded_in is not self._device.session:
            self._address = self._device.request(Command.LOAD, _LOAD_SECONDS, 0, self._arguments, self._parts).value
            self._loaded_in, self._has_buffers = self._device.session, False

    def _run(self, timeout: float) -> Reply:
        assert self._last_run, "a kernel must run before it is timed"
        self._load()
        self._has_buffers = False
        reply = self._device.request(Command.RUN, timeout, self._address, *self._last_run)
        self._has_buffers = True
        return reply

    def run(
        self, x: np.ndarray, out: np.ndarray, shape: tuple[int, int, int] | None = None, timeout: float = 600
    ) -> np.ndarray:
        self._last_run = shape or (), (x, out)
        return np.frombuffer(self._device.persist(lambda: self._run(timeout)).data, out.dtype)

    def _measure(self, command: Command, repeats: int, timeout: float) -> Reply:
        def measure() -> Reply:
            self._load()
            if not self._has_buffers:
                self._run(timeout)
            return self._device.request(command, timeout, self._address, [repeats])

        return self._device.persist(measure)

    def time(self, repeats: int, timeout: float = 600) -> float:
        return self._measure(Command.TIME, repeats, timeout).value * 1e-9 / repeats

    def profile(self, repeats: int, timeout: float = 600) -> np.ndarray:
        return np.frombuffer(self._measure(Command.PROFILE, repeats, timeout).data, "int64") * 1e-9 / repeats

    def close(self) -> None:
        loaded_in, self._loaded_in = self._loaded_in, None
        if loaded_in is self._device.session:
            with contextlib.suppress(LinkLost, KernelCrash):
                self._device.request(Command.UNLOAD, 10, self._address)


class _GuardedKernel(LoadedKernel):
    def __init__(self, first: LoadedKernel, second: LoadedKernel) -> None:
        self._first, self._second = first, second

    def run(
        self, x: np.ndarray, out: np.ndarray, shape: tuple[int, int, int] | None = None, timeout: float = 600
    ) -> np.ndarray:
        first, second = (kernel.run(x, out, shape, timeout) for kernel in (self._first, self._second))
        unequal = np.flatnonzero(first != second)
        # NaNs may differ in their payload.
        differing = unequal[~(np.isnan(first[unequal]) & np.isnan(second[unequal]))]
        if differing.size:
            index = differing[0]
            raise CheckError(
                f"two runs gave {first[index]} and {second[index]} for element {index} of the flat output: "
                "the kernel reads memory that it has not written, or its threads race"
            )
        return first

    def time(self, repeats: int, timeout: float = 600) -> float:
        return self._second.time(repeats, timeout)

    def close(self) -> None:
        self._first.close()
        self._second.close()
