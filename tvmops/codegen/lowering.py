"""Compiles an operator with one config to object code that needs no TVM at run time."""

import functools
import importlib
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import tvm
from tvm import tirx

from tvmops.codegen.manifest import ALIGNMENT, CompiledKernel, Pointer, Region, StageCall
from tvmops.codegen.manifest import Path as KernelPath
from tvmops.codegen.sizes import c_size, largest
from tvmops.ops import Operator
from tvmops.ops.base import check_size
from tvmops.ops.geometry import Extent, round_up
from tvmops.schedules import Config, check_config, space_of
from tvmops.schedules.cpu.instructions import expand_picks, select_instructions
from tvmops.schedules.cpu.rewrites import (
    align_frame,
    hide_bindings,
    hoist_lets,
    insert_prefetches,
    pin_sums,
    skew_loops,
    truncate_divisions,
    widen_addresses,
    wrap_unsigned,
)
from tvmops.schedules.program import FollowUp, Program, Stage
from tvmops.targets import Target


@functools.cache
def _llvm_target(target: Target) -> tvm.target.Target:
    """A CPU's name switches on all its instruction sets, but `NAME_create` checks only for the target's features.

    So x86 and Armv7 get a baseline CPU. In-order AArch64 cores need their own timings; a name adds only SVE there.
    """
    features = [f"+{feature}" for feature in sorted(target.features)]
    if target.arch == "x86_64":
        cpu, features = "x86-64", [*features, "+fast-variable-perlane-shuffle", "+fast-variable-crosslane-shuffle"]
    elif target.arch == "aarch64":
        cpu, features = target.cpu, [*features, "-sve", "+reserve-x18"]  # Android keeps x18 for itself
    else:
        cpu = "generic"
    description = {"kind": "llvm", "mtriple": target.triple, "mcpu": cpu, "mattr": features, "opt-level": 2}
    # The schedules vectorize. LLVM 22's own pass for straight-line code never ends on some packing stages.
    options = ["-vectorize-slp:bool=0"]
    if target.arch == "armv7":
        # In LLVM 22, the pass that merges stores can move a base register that later stores still use.
        options.append("-arm-load-store-opt:bool=0")
        description["mfloat-abi"] = "hard"
    return tvm.target.Target(description | {"cl-opt": options})


def _programs(
    op: Operator, target: Target, config: Config, resizable: bool, follow_up: FollowUp | None = None
) -> list[Program]:
    check_config(op, target, config)
    schedule = importlib.import_module(f"tvmops.schedules.cpu.{config.algorithm}")
    shape = [tirx.Var(name, "int32") for name in ("batch", "height", "width")] if resizable else []
    programs: list[Program] = []
    while not programs or programs[-1].requirements:
        programs.append(Program(op, target, shape, narrow=bool(programs), follow_up=follow_up))
        schedule.build(programs[-1], space_of(op, target, config), dict(config.knobs))
    return programs


def _functions(programs: Sequence[Program], prefix: str) -> dict[str, Stage]:
    """Every program packs alike, so only the first one's packing is kept."""
    stages = [*programs[0].packing, *(stage for program in programs for stage in program.stages)]
    return {f"{prefix}_{number}_{stage.name}": stage for number, stage in enumerate(stages)}


def _lower(stages: dict[str, Stage], target: Target) -> tvm.IRModule:
    """Only the passes that these functions need. TVM's own pipeline simplifies unrolled code, which takes seconds."""
    llvm = _llvm_target(target)
    attributes = {"calling_conv": 1, "tirx.noalias": True, "target": llvm}
    module = tvm.IRModule(
        {name: stage.function.with_attr(attributes | {"global_symbol": name}) for name, stage in stages.items()}
    )

    def rewrite(step: Any) -> Any:
        return tirx.transform.Apply(lambda function: function.with_body(step(function.body, target)))

    for step in (
        rewrite(hide_bindings),
        tirx.transform.FlattenBuffer(),
        tirx.transform.VectorizeLoop(),
        rewrite(select_instructions),
        rewrite(wrap_unsigned),
        rewrite(truncate_divisions),
        rewrite(insert_prefetches),
        rewrite(widen_addresses),
        rewrite(hoist_lets),
        rewrite(pin_sums),
        rewrite(skew_loops),
        tirx.transform.UnrollLoop(),
        rewrite(expand_picks),
        rewrite(align_frame),
        tirx.transform.LowerIntrin(),
    ):
        module = step(module)
    return module


def _generate(module: tvm.IRModule, target: Target) -> tvm.runtime.Module:
    return tvm.get_global_func("target.build.llvm")(module, _llvm_target(target))


def _lay_out(program: Program, earlier_constants: int) -> tuple[dict[str, Extent], dict[str, Extent]]:
    """The offset of each buffer in its region, and the size of each region."""
    offsets: dict[str, Extent] = {}
    ends: dict[str, Extent] = defaultdict(int, constants=earlier_constants)
    what = f"a buffer of {program.op}"
    for name, home in program.homes.items():
        offsets[name] = ends[home.region]
        if isinstance(home.elements, int):
            check_size(what, home.elements)
        if home.region in ("constants", "packed", "shared", "scratch"):
            elements = home.elements if isinstance(home.elements, int) else tirx.Cast("int64", home.elements)
            ends[home.region] += round_up(elements * np.dtype(home.dtype).itemsize, ALIGNMENT)
    return offsets, ends


def compile_kernel(
    op: Operator,
    target: Target,
    config: Config,
    prefix: str,
    resizable: bool = False,
    follow_up: FollowUp | None = None,
) -> CompiledKernel:
    return compile_programs(_programs(op, target, config, resizable, follow_up), config, prefix)


def compile_programs(programs: Sequence[Program], config: Config, prefix: str) -> CompiledKernel:
    op, target, resizable = programs[0].op, programs[0].target, bool(programs[0].shape)
    stages = _functions(programs, prefix)
    with tempfile.TemporaryDirectory() as folder:
        _generate(_lower(stages, target), target).write_to_file(f"{folder}/kernel.o")
        object_code = Path(folder, "kernel.o").read_bytes()
    symbols = {stage: symbol for symbol, stage in stages.items()}

    constants = bytearray()
    pointers: dict[Program, dict[str, Pointer]] = {}
    sizes: dict[Program, dict[str, Extent]] = {}
    for program in programs:
        offsets, sizes[program] = _lay_out(program, len(constants))
        constants += bytes(sizes[program]["constants"] - len(constants))
        for name, values in program.tables.items():
            constants[offsets[name] : offsets[name] + values.nbytes] = values.tobytes()
        regions = {name: cast(Region, home.region) for name, home in program.homes.items()}
        pointers[program] = {name: Pointer(regions[name], c_size(offset)) for name, offset in offsets.items()}

    def calls(program: Program, chosen: Sequence[Stage]) -> tuple[StageCall, ...]:
        return tuple(
            StageCall(symbols[stage], tuple(pointers[program][name] for name in stage.pointers), c_size(stage.tasks))
            for stage in chosen
        )

    def path(program: Program) -> KernelPath:
        shared, scratch = (c_size(sizes[program][region]) for region in ("shared", "scratch"))
        condition = c_size(tirx.all(*program.requirements)) if program.requirements else 1
        return KernelPath(condition, calls(program, program.stages), shared, scratch)

    first = programs[0]
    return CompiledKernel(
        op=op,
        target=target,
        config=config,
        resizable=resizable,
        object_code=object_code,
        constants=bytes(constants),
        packed_bytes=max(sizes[first]["packed"], ALIGNMENT),
        packing=calls(first, first.packing),
        paths=tuple(map(path, programs)),
        output_height=c_size(first.output.height),
        output_width=c_size(first.output.width),
        input_size=c_size(first.input.size),
        output_size=c_size(first.output.size),
        largest_buffer=largest([home.elements for program in programs for home in program.homes.values()]),
    )


def describe(op: Operator, target: Target, config: Config, form: Literal["tir", "llvm", "asm"]) -> str:
    """The kernel as scheduled TIR, as LLVM IR or as assembly."""
    stages = _functions(_programs(op, target, config, resizable=False), "kernel")
    if form == "tir":
        return tvm.IRModule({name: stage.function for name, stage in stages.items()}).script()
    return _generate(_lower(stages, target), target).inspect_source({"llvm": "ll", "asm": "asm"}[form])
