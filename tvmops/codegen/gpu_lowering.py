"""Compiles an operator with one config for a GPU."""

import importlib
from types import ModuleType

import numpy as np
import tvm
from tvm import tirx

from tvmops.codegen import nvrtc
from tvmops.codegen.gpu_manifest import KERNEL_NAME, GpuKernel, Table
from tvmops.codegen.lowering import compile_programs
from tvmops.compute.primitives import Tensor
from tvmops.ops import Operator
from tvmops.schedules import Config, check_config, space_of
from tvmops.schedules.gpu import cuda, opencl
from tvmops.schedules.gpu.kernel import Kernel, elements
from tvmops.schedules.gpu.rewrites import device_function
from tvmops.schedules.gpu.spaces.base import GpuSpace
from tvmops.schedules.program import Program
from tvmops.targets import GpuTarget

_APIS: dict[str, ModuleType] = {"opencl": opencl, "cuda": cuda}
_DEVICE_LAUNCH = 2


def _schedule(op: Operator, target: GpuTarget, config: Config) -> Kernel:
    check_config(op, target, config)
    space, knobs = space_of(op, target, config), dict(config.knobs)
    assert isinstance(space, GpuSpace)
    kernel = Kernel(Program(op, target), space.launch(knobs))
    module = "gemm" if config.algorithm == "tensor" else config.algorithm
    importlib.import_module(f"tvmops.schedules.gpu.{module}").build(kernel, space, knobs)
    return kernel


def _source(kernel: Kernel, target: GpuTarget) -> str:
    gpu, api = target.gpu, _APIS[target.gpu.api]
    device = tvm.target.Target({"kind": gpu.api, **({"arch": f"sm_{gpu.sm}"} if gpu.sm else {})})
    attributes = {"calling_conv": _DEVICE_LAUNCH, "tirx.noalias": True, "target": device, "global_symbol": KERNEL_NAME}
    attributes["tirx.kernel_launch_params"] = ["blockIdx.x", "threadIdx.x"]
    module = api.lower(tvm.IRModule({KERNEL_NAME: device_function(kernel).with_attr(attributes)}), kernel)
    # LowerIntrin has nothing left to do, and its analysis fails on some nested Lets.
    module = tirx.transform.ConvertSSA()(module)
    return api.finish(tvm.get_global_func(f"target.build.{gpu.api}")(module, device).inspect_source(), kernel)


def compile_gpu_kernel(op: Operator, target: GpuTarget, config: Config, prefix: str) -> GpuKernel:
    kernel = _schedule(op, target, config)
    source, host = _source(kernel, target), compile_programs([kernel.program], config, prefix)
    stages = zip(kernel.program.packing, host.packing, strict=True)
    places = {name: at for stage, call in stages for name, at in zip(stage.pointers, call.pointers, strict=True)}

    def table(tensor: Tensor) -> Table:
        image = (int(tensor.shape[1]), int(tensor.shape[0])) if tensor is kernel.image else ()
        return Table(
            int(places[tensor.op.name].offset), elements(tensor) * np.dtype(str(tensor.dtype)).itemsize, *image
        )

    code = nvrtc.compile_cubin(source, target.gpu.sm).code if target.gpu.sm else source.encode()
    return GpuKernel(host, code, kernel.launch.groups, kernel.launch.items, tuple(map(table, kernel.tables)))


def describe_gpu(op: Operator, target: GpuTarget, config: Config, form: str) -> str:
    """The kernel as scheduled TIR, or for any other `form` as OpenCL C or CUDA."""
    kernel = _schedule(op, target, config)
    return device_function(kernel).script() if form == "tir" else _source(kernel, target)
