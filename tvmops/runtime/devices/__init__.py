"""The machines that run kernels."""

from tvmops.errors import DeviceError
from tvmops.ops.fields import refuse
from tvmops.runtime.devices.adb import AdbDevice
from tvmops.runtime.devices.base import Device, LoadedKernel
from tvmops.runtime.devices.cpus import Cpus, parse_cpus
from tvmops.runtime.devices.local import LocalDevice, QemuDevice
from tvmops.runtime.devices.rpc import RpcDevice
from tvmops.runtime.devices.runner import RunnerDevice
from tvmops.runtime.devices.ssh import SshDevice
from tvmops.targets import Target, api_of, get_target, is_native
from tvmops.toolchain.compilers import Compiler

__all__ = ["Device", "LoadedKernel", "open_device"]


def open_device(
    device: str | Device | None = None, target: str | Target = "native", cpus: Cpus = None, cc: Compiler = None
) -> Device:
    """Connects to a device, and checks that it can run `target`. An open Device is returned as it is.

    `device` is None or "local", "qemu", "ssh://[user@]host[:port]", "adb://SERIAL" or "rpc://host:port/key".
    `cpus`, such as "4-7", pins kernels to those CPUs. `cc` compiles the runner.
    The target "native" is the device's own, `Device.target`.
    For a GPU target, the device is the machine's GPU, and "opencl" or "cuda" its own target.
    """
    if isinstance(device, Device):
        return device
    wanted, api = None if is_native(target) else get_target(target), api_of(target)
    pinned = parse_cpus(cpus)
    opened: RunnerDevice
    if device in (None, "local"):
        # A cross compiler is meant for the kernels, and the check below explains the mistake better than it would.
        opened = LocalDevice(pinned, cc if api or wanted is None or wanted.arch == get_target().arch else None, api)
    elif api and not str(device).startswith(("ssh://", "adb://")):
        raise refuse("device", device, "'local', 'ssh://[user@]host[:port]' or 'adb://SERIAL' for a GPU target")
    elif device == "qemu":
        opened = QemuDevice(wanted or get_target(), pinned, cc)
    elif str(device).startswith("ssh://"):
        opened = SshDevice(str(device), pinned, cc, api)
    elif str(device).startswith("adb://"):
        opened = AdbDevice(str(device), pinned, cc, api)
    elif str(device).startswith("rpc://"):
        opened = RpcDevice(str(device), pinned, cc)
    else:
        raise refuse(
            "device", device, "'local', 'qemu', 'ssh://[user@]host[:port]', 'adb://SERIAL' or 'rpc://host:port/key'"
        )
    if wanted and not opened.can_run(wanted):
        opened.close()
        remedy = (
            f"name a device that can, such as ssh://user@host, or {f'the target {api}' if api else 'qemu to validate'}"
        )
        raise DeviceError(f"{opened.name} ({opened.target}) cannot run target {wanted.name!r}; {remedy}")
    return opened
