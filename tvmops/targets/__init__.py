"""Hardware facts, presets and detection."""

from tvmops.targets.cpu import CpuTarget
from tvmops.targets.host import host_machine, host_model, usable_cores
from tvmops.targets.presets import PRESETS, preset

__all__ = ["PRESETS", "CpuTarget", "Target", "get_target", "host_model", "usable_cores"]

Target = CpuTarget


def get_target(name: "str | Target" = "native") -> Target:
    """The target with this name or alias, in any letter case. "native" is this machine's."""
    if isinstance(name, CpuTarget):
        return name
    return host_machine().target if str(name).lower() == "native" else preset(name)
