"""Compiles a node's program for a GPU. Its packing stages run on the CPU."""

from collections.abc import Mapping, Sequence
from types import ModuleType

import tvm
from tvm import tirx

from tvmops.backends.cpu import lowering as host
from tvmops.backends.cuda import dialect as cuda
from tvmops.backends.gpu.rewrites import device_function
from tvmops.backends.manifest import CompiledNode, Launch, Pointer
from tvmops.backends.opencl import dialect as opencl
from tvmops.backends.regions import manifest_of
from tvmops.definition.primitives import extents_of
from tvmops.schedules.config import Config
from tvmops.schedules.gpu.stage import GpuStage
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.stage import Stage

KERNEL_NAME = "tvmops_kernel"
_DIALECTS: dict[str, ModuleType] = {"opencl": opencl, "cuda": cuda}
_DEVICE_LAUNCH = 2


def _source(stage: GpuStage) -> str:
    gpu = stage.program.target.gpu
    dialect = _DIALECTS[gpu.api]
    device = tvm.target.Target({"kind": gpu.api, **({"arch": f"sm_{gpu.sm}"} if gpu.sm else {})})
    attributes = {"calling_conv": _DEVICE_LAUNCH, "tirx.noalias": True, "target": device, "global_symbol": KERNEL_NAME}
    attributes["tirx.kernel_launch_params"] = ["blockIdx.x", "threadIdx.x"]
    module = dialect.lower(tvm.IRModule({KERNEL_NAME: device_function(stage).with_attr(attributes)}), stage)
    # LowerIntrin has nothing left to do, and its analysis fails on some nested Lets.
    module = tirx.transform.ConvertSSA()(module)
    return dialect.finish(tvm.get_global_func(f"target.build.{gpu.api}")(module, device).inspect_source(), stage)


def compile_programs(programs: Sequence[Program], config: Config, prefix: str) -> CompiledNode:
    (program,) = programs
    symbols, gpu = host.symbols_of(program.packing, prefix), program.target.gpu

    def launch(stage: Stage, pointers: Mapping[str, Pointer]) -> Launch:
        if not isinstance(stage, GpuStage):
            return host.launch_of(stage, symbols[stage], pointers)
        arguments = [
            pointers[tensor.op.name]._replace(image=extents_of(tensor)[1::-1] if tensor is stage.image else (0, 0))
            for tensor in stage.arguments
        ]
        code = _DIALECTS[gpu.api].binary(_source(stage), gpu)
        shared_bytes = cuda.shared_offsets(stage)[1] if gpu.sm else 0
        return Launch(KERNEL_NAME, tuple(arguments), *stage.grid[:2], code, shared_bytes)

    return manifest_of(programs, config, host.object_code(symbols, program.target, prefix), launch)


def source_of(programs: Sequence[Program], form: str) -> str:
    """As scheduled TIR, or as OpenCL C or CUDA."""
    stages = [stage for stage in programs[0].stages if isinstance(stage, GpuStage)]
    return "\n".join(device_function(stage).script() if form == "tir" else _source(stage) for stage in stages)
