"""Compiles a node's programs to object code that needs no TVM at run time."""

import contextlib
import functools
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tvm
from tvm import tirx

from tvmops.backends.cpu.interleaving import interleave_chains
from tvmops.backends.cpu.rewrites import (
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
from tvmops.backends.manifest import CompiledNode, Launch, Pointer
from tvmops.backends.regions import manifest_of
from tvmops.backends.sizes import c_size
from tvmops.schedules import Config
from tvmops.schedules.cpu.isa.instructions import expand_picks, select_instructions
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.stage import Stage
from tvmops.targets import Target
from tvmops.toolchain.symbols import with_prefixed_symbols


@functools.cache
def _llvm_target(target: Target) -> tvm.target.Target:
    """A CPU's name switches on all its instruction sets, but `NAME_create` checks only for the target's features.

    So x86 and Armv7 get a baseline CPU. In-order AArch64 cores need their own timings; a name adds only SVE there.
    """
    features = [f"+{feature}" for feature in sorted(target.isa.features)]
    cpu, tuning = {
        "x86_64": ("x86-64", ["+fast-variable-perlane-shuffle", "+fast-variable-crosslane-shuffle"]),
        # Android keeps x18 for itself.
        "aarch64": ("generic" if target.api else target.core.model, ["-sve", "+reserve-x18"]),
        "armv7": ("generic", []),
    }[target.arch]
    triple = target.system.triple(target.arch)
    description = {"kind": "llvm", "mtriple": triple, "mcpu": cpu, "mattr": features + tuning, "opt-level": 2}
    # The schedules vectorize. LLVM 22's own pass for straight-line code never ends on some packing stages.
    options = ["-vectorize-slp:bool=0"]
    if target.arch == "armv7":
        # In LLVM 22, the pass that merges stores can move a base register that later stores still use.
        options.append("-arm-load-store-opt:bool=0")
        # No kernel takes or returns a float, so Android's convention only has to be declared.
        description["mfloat-abi"] = "hard" if triple.endswith("hf") else "soft"
    return tvm.target.Target(description | {"cl-opt": options})


def _lower(stages: Mapping[Stage, str], target: Target) -> tvm.IRModule:
    """Only the passes that these functions need. TVM's own pipeline simplifies unrolled code, which takes seconds."""
    llvm = _llvm_target(target)
    attributes = {"calling_conv": 1, "tirx.noalias": True, "target": llvm}
    module = tvm.IRModule(
        {name: stage.function.with_attr(attributes | {"global_symbol": name}) for stage, name in stages.items()}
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
        rewrite(interleave_chains),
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


def object_code(stages: Mapping[Stage, str], target: Target, prefix: str) -> bytes:
    """Of functions with these symbols."""
    if not stages:
        return b""
    module = _generate(_lower(stages, target), target)
    with _file_for_llvm() as path:
        module.write_to_file(str(path), "o")
        return with_prefixed_symbols(path.read_bytes(), prefix)


@contextlib.contextmanager
def _file_for_llvm() -> Iterator[Path]:
    """In memory where the system allows, since LLVM ends the process if a disk is full."""
    if sys.platform == "linux":
        with os.fdopen(os.memfd_create("kernel.o"), "rb") as file:
            yield Path(f"/proc/self/fd/{file.fileno()}")
    else:
        with tempfile.TemporaryDirectory(prefix="tvmops-") as folder:
            yield Path(folder, "kernel.o")


def symbols_of(stages: Iterable[Stage], prefix: str) -> dict[Stage, str]:
    return {stage: f"{prefix}_{number}_{stage.name}" for number, stage in enumerate(stages)}


def _stages(programs: Sequence[Program]) -> list[Stage]:
    """Every program packs alike, so only the first one's packing is kept."""
    return [*programs[0].packing, *(stage for program in programs for stage in program.stages)]


def compile_programs(programs: Sequence[Program], config: Config, prefix: str) -> CompiledNode:
    symbols = symbols_of(_stages(programs), prefix)
    code = object_code(symbols, programs[0].target, prefix)
    return manifest_of(programs, config, code, lambda stage, pointers: launch_of(stage, symbols[stage], pointers))


def launch_of(stage: Stage, symbol: str, pointers: Mapping[str, Pointer]) -> Launch:
    return Launch(symbol, tuple(pointers[name] for name in stage.pointers), c_size(stage.tasks))


def source_of(programs: Sequence[Program], form: str) -> str:
    """As scheduled TIR, as LLVM IR or as assembly."""
    stages, target = symbols_of(_stages(programs), "kernel"), programs[0].target
    if form == "tir":
        return tvm.IRModule({name: stage.function for stage, name in stages.items()}).script()
    return _generate(_lower(stages, target), target).inspect_source({"llvm": "ll", "asm": "asm"}[form])
