"""Runs the code of an export on random input, before anything is written."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from tvmops.errors import CheckError, CheckWarning, DeviceError, KernelCrash, ToolError
from tvmops.frontends.model import Model
from tvmops.graph.nodes import SingleOperator
from tvmops.library.loadable import link_plan, temporary_library
from tvmops.library.plan import Plan
from tvmops.runtime.devices import Device, open_device
from tvmops.targets import Target
from tvmops.testing.cases import case_for
from tvmops.testing.networks import TappedNetwork, random_inputs
from tvmops.testing.rig import Job, Rig
from tvmops.toolchain.compilers import Compiler, find_toolchain

# A resizable kernel has a second path for images smaller than its tiles.
_OTHER_SHAPES = ((1, 1, 1), (2, 19, 21))


class Checker(NamedTuple):
    """Runs each target on the named device if that can, or else on this machine, or else under qemu."""

    device: str | Device | None
    threads: int
    cc: Compiler
    report: Callable[[str], None]

    def check(self, plans: Sequence[Plan], are_twins: bool = False) -> None:
        """All are for one target. Twins are the same kernels as the export's, compiled again for Linux."""

        def check_all(device: Device) -> None:
            for plan in plans:
                (self._operator if isinstance(plan.graph, SingleOperator) else self._network)(plan, device)

        self._run(plans[0].target, check_all, ", compiled for Linux" * are_twins)

    def _network(self, plan: Plan, device: Device) -> None:
        """Each fused node must give what the nodes that it was made from give in the reference."""
        unfused = plan.graph.unfused if isinstance(plan.graph, Model) else plan.graph
        # An emulator is slow enough with one run.
        with TappedNetwork.of_plan(plan, device, self.threads, self.cc, guard=not device.emulated) as tapped:
            for difference in tapped.check(unfused, random_inputs(plan.graph))[1]:
                if difference.beyond:
                    raise CheckError(str(difference))

    def _operator(self, plan: Plan, device: Device) -> None:
        (node,), (compiled,) = plan.graph.nodes, plan.nodes
        case = case_for(node.op, weights=node.weights, bias=node.bias, has_bias=node.weights is None)
        job = Job(node.op, compiled.config, self.threads, [case], _OTHER_SHAPES if plan.resizing else ())
        with temporary_library(link_plan(plan, find_toolchain(plan.target.arch, self.cc))) as library:
            Rig(plan.target, device, None, None, None, None).run(job, library)

    def _run(self, target: Target, check: Callable[[Device], None], remark: str) -> None:
        places: list[str | Device] = [] if self.device is None else [self.device]
        places += ["local"] + ["qemu"] * (not target.api)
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
                return self.report(f"{target}: checked on {device.model}{remark}")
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
