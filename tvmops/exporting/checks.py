"""Runs the code of an export on random input, before anything is written."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from tvmops.codegen.gpu_manifest import GpuKernel
from tvmops.codegen.library import link_kernel, temporary_library
from tvmops.codegen.manifest import CompiledKernel
from tvmops.codegen.network_table import CompiledNetwork
from tvmops.codegen.toolchain import Compiler, find_toolchain
from tvmops.codegen.weights import Parameters
from tvmops.errors import CheckError, CheckWarning, DeviceError, KernelCrash, ToolError
from tvmops.models import Model
from tvmops.runtime.devices import Device, open_device
from tvmops.targets import GpuTarget, Target
from tvmops.testing.case import Case
from tvmops.testing.networks import load_tapped, random_inputs
from tvmops.testing.rig import Job, Rig

# A resizable kernel has a second path for images smaller than its tiles.
_OTHER_SHAPES = ((1, 1, 1), (2, 19, 21))


class Checker(NamedTuple):
    """Runs each target on the named device if that can, or else on this machine, or else under qemu."""

    device: str | Device | None
    threads: int
    cc: Compiler
    report: Callable[[str], None]

    def network(self, network: CompiledNetwork) -> None:
        """Each fused node must give what the nodes that it was made from give in the reference."""
        graph = network.graph
        unfused = graph.unfused if isinstance(graph, Model) else graph

        def check(device: Device) -> None:
            # An emulator is slow enough with one run.
            with load_tapped(network, device, self.threads, self.cc, guard=not device.emulated) as tapped:
                for difference in tapped.check(unfused, random_inputs(graph))[1]:
                    if difference.beyond:
                        raise CheckError(str(difference))

        self._run(network.kernels[0].target, check)

    def kernels(self, target: Target, kernels: Sequence[tuple[Parameters, CompiledKernel | GpuKernel]]) -> None:
        def check(device: Device) -> None:
            rig = Rig(target, device, None, None, None, None)
            for (op, weights, bias), kernel in kernels:
                host = kernel.host if isinstance(kernel, GpuKernel) else kernel
                case = Case(op, weights=weights, bias=bias, has_bias=weights is None)
                job = Job(op, host.config, self.threads, [case], _OTHER_SHAPES * host.resizable)
                with temporary_library(link_kernel(kernel, find_toolchain(target.arch, self.cc))) as library:
                    rig.run(job, library)

        self._run(target, check)

    def _run(self, target: Target, check: Callable[[Device], None]) -> None:
        places: list[str | Device] = [] if self.device is None else [self.device]
        places += ["local"] + ["qemu"] * (not isinstance(target, GpuTarget))
        for place in places:
            try:
                device = self._open(place, target)
                try:
                    check(device)
                finally:
                    if device is not place:
                        device.close()
            except (CheckError, KernelCrash) as error:
                failure = f"nothing was written, since the code for {target} is wrong on {device.model}"
                raise type(error)(f"{failure}: {error}") from error
            except (DeviceError, ToolError) as error:
                reason = error
            else:
                return self.report(f"{target}: checked on {device.model}")
        advice = "Run `tvmops validate` on the device before you rely on it"
        warnings.warn(f"the code for {target} was not checked: {reason}. {advice}", CheckWarning, stacklevel=2)

    def _open(self, place: str | Device, target: Target) -> Device:
        device = open_device(place, target, cc=self.cc)
        with suppress(DeviceError):
            if device.can_run(target) and device.resolve(target).arch == target.arch:
                return device
        if device is not place:
            device.close()
        raise DeviceError(f"{device.model} cannot run it")
