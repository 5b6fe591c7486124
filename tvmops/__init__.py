"""Tuned, checked convolution kernels from Apache TVM, exported as a plain C library."""

import importlib
from typing import TYPE_CHECKING, Any

from tvmops.errors import CheckError, CheckWarning, DeviceError, Error, InputError, KernelCrash, LogWarning, ToolError

if TYPE_CHECKING:
    from tvmops import testing
    from tvmops.definition import define, prim_func
    from tvmops.exporting.export import export
    from tvmops.frontends.frames import Frames
    from tvmops.frontends.model import Model, load_model
    from tvmops.ops import (
        Activation,
        Conv2d,
        ConvTranspose2d,
        DepthwiseConv2d,
        FixedPoint,
        GlobalAvgPool,
        Im2Col,
        Quant,
    )
    from tvmops.ops.custom.spec import Custom
    from tvmops.runtime.kernel import Kernel, build
    from tvmops.runtime.network import Network
    from tvmops.schedules import Config, configs
    from tvmops.tuning import tune
    from tvmops.workloads import load_workload

__version__ = "0.1.0"

__all__ = [
    "Activation",
    "CheckError",
    "CheckWarning",
    "Config",
    "Conv2d",
    "ConvTranspose2d",
    "Custom",
    "DepthwiseConv2d",
    "DeviceError",
    "Error",
    "FixedPoint",
    "Frames",
    "GlobalAvgPool",
    "Im2Col",
    "InputError",
    "Kernel",
    "KernelCrash",
    "LogWarning",
    "Model",
    "Network",
    "Quant",
    "ToolError",
    "build",
    "configs",
    "define",
    "export",
    "load_model",
    "load_workload",
    "prim_func",
    "testing",
    "tune",
]

# Loaded on first use, so that the command line starts at once.
_HOMES = {
    "ops": (
        "Activation",
        "Conv2d",
        "ConvTranspose2d",
        "DepthwiseConv2d",
        "FixedPoint",
        "GlobalAvgPool",
        "Im2Col",
        "Quant",
    ),
    "schedules": ("Config", "configs"),
    "exporting.export": ("export",),
    "runtime.kernel": ("Kernel", "build"),
    "runtime.network": ("Network",),
    "tuning": ("tune",),
    "frontends.frames": ("Frames",),
    "frontends.model": ("Model", "load_model"),
    "workloads": ("load_workload",),
    "definition": ("define", "prim_func"),
    "ops.custom.spec": ("Custom",),
}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return importlib.import_module("tvmops.testing")
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"tvmops.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'tvmops' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
