"""Hardware facts, presets and detection."""

from tvmops.errors import DeviceError
from tvmops.targets.gpu import api_of
from tvmops.targets.gpu_host import host_gpu
from tvmops.targets.gpu_presets import gpu_preset, target_for
from tvmops.targets.host import host_machine, host_model, usable_cores
from tvmops.targets.presets import PRESETS, preset
from tvmops.targets.target import Target

__all__ = [
    "PRESETS",
    "Target",
    "api_of",
    "get_target",
    "host_model",
    "is_native",
    "local_model",
    "usable_cores",
]


def get_target(name: "str | Target" = "native") -> Target:
    """The target with this name or alias, in any letter case. "native", "opencl" and "cuda" are this machine's."""
    if isinstance(name, Target):
        return name
    if api := api_of(name):
        return target_for(host_gpu(api), host_machine().target.arch) if is_native(name) else gpu_preset(name)
    return host_machine().target if is_native(name) else preset(name)


def is_native(name: object) -> bool:
    """Whether the name stands for a device's own target."""
    return str(name).lower() in ("native", api_of(name))


def local_model(target: Target) -> str:
    """The model of what would run `target` on this machine. Empty if it has no such GPU."""
    if not target.api:
        return host_model()
    try:
        device = host_gpu(target.api)
        return device.model if target_for(device, target.arch).name == target.name else ""
    except DeviceError:
        return ""
