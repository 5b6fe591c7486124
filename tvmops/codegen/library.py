"""The libraries that Python and the devices load: one for each kernel, and the runtime that drives them all.

A kernel's library holds only its object code and its table, so it links quickly and shares its loader's threads.
"""

import importlib.util
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import tvmops
from tvmops import schedules
from tvmops.codegen.cache import cached, source_digest
from tvmops.codegen.glibc import system_libraries
from tvmops.codegen.manifest import CompiledKernel
from tvmops.codegen.status import constants_header
from tvmops.codegen.symbols import with_prefixed_symbols
from tvmops.codegen.table import Source
from tvmops.codegen.toolchain import C_SOURCES, Compiler, Toolchain, find_toolchain
from tvmops.ops import Operator
from tvmops.schedules import Config
from tvmops.targets import Target, get_target

ENTRY = "tvmops_entry"


def build_library(
    op: Operator,
    target: str | Target,
    config: Config,
    *,
    resizable: bool = False,
    cc: Compiler = None,
    directory: str | Path | None = None,
) -> Path:
    """A library for `Device.load`. It comes from the disk cache, or is a new file in `directory` if that is given."""
    cpu = get_target(target)
    toolchain = find_toolchain(cpu.arch, cc)

    def make() -> bytes:
        return link_kernel(compile_kernel(op, cpu, config, "tvmops_code_", resizable), toolchain)

    if directory is None:
        facts = {**vars(cpu), "features": sorted(cpu.features)}
        return cached("kernel.so", (op, facts, config, resizable, toolchain.identity, _generator_identity()), make)
    content = make()
    descriptor, path = tempfile.mkstemp(".so", "kernel-", directory)
    with os.fdopen(descriptor, "wb") as file:
        file.write(content)
    return Path(path)


def compile_kernel(op: Operator, target: Target, config: Config, prefix: str, resizable: bool) -> CompiledKernel:
    """`lowering.compile_kernel`, for callers that must not import TVM until they compile."""
    from tvmops.codegen import lowering

    kernel = lowering.compile_kernel(op, target, config, prefix, resizable)
    return replace(kernel, object_code=with_prefixed_symbols(kernel.object_code, prefix))


def link_kernel(kernel: CompiledKernel, toolchain: Toolchain) -> bytes:
    source = Source(['#include "kernel.h"'])
    source.add_kernel(kernel, ENTRY, public=True)
    with toolchain.workshop({"table.c": source.text, **source.files}) as shop:
        return shop.link("-shared", shop.compile("table.c", "-O1"), *source.objects)


def build_support(toolchain: Toolchain, source: str, *flags: str, is_program: bool = False) -> Path:
    """One of the fixed C files as a library or a program, from the disk cache."""

    def make() -> bytes:
        with toolchain.workshop({}) as shop:
            code = shop.compile(str(C_SOURCES / source), *flags)
            return shop.link(*([] if is_program else ["-shared"]), code, *system_libraries(shop, is_program))

    name = Path(source).stem + ("" if is_program else ".so")
    return cached(name, (flags, toolchain.identity, constants_header(), source_digest(C_SOURCES.parent)), make)


def _generator_identity() -> tuple[object, ...]:
    """Changes with anything that could change generated code, and is found without importing TVM."""
    package = Path(tvmops.__file__).parent
    folders = [package / name for name in ("ops", "targets", "compute", "codegen")]
    tvm = importlib.util.find_spec("tvm")
    installed = tvm and tvm.origin and Path(tvm.origin).stat().st_mtime_ns
    return source_digest(*folders, Path(schedules.__file__).parent), installed
