"""The libraries that Python and the devices load: one for each kernel, and the runtime that drives them all.

A kernel's library holds only its object code and its table, so it links quickly and shares its loader's threads.
"""

import importlib.util
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import tvmops
from tvmops import schedules
from tvmops.codegen.cache import cached, source_digest
from tvmops.codegen.drivers import api_flags, driver_library
from tvmops.codegen.glibc import system_libraries
from tvmops.codegen.gpu_manifest import GpuKernel
from tvmops.codegen.manifest import CompiledKernel
from tvmops.codegen.status import constants_header
from tvmops.codegen.symbols import with_prefixed_symbols
from tvmops.codegen.table import Source
from tvmops.codegen.toolchain import C_SOURCES, Compiler, Toolchain, find_toolchain
from tvmops.errors import InputError
from tvmops.ops import Operator
from tvmops.schedules import Config
from tvmops.targets import GpuTarget, Target, get_target
from tvmops.targets.gpu import Api

ENTRY, GPU_ENTRY = "tvmops_entry", "tvmops_gpu_entry"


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
        if isinstance(cpu, GpuTarget):
            return link_kernel(compile_gpu_kernel(op, cpu, config, "tvmops_code_", resizable), toolchain)
        return link_kernel(compile_kernel(op, cpu, config, "tvmops_code_", resizable), toolchain)

    if directory is None:
        return cached_library((op, config, resizable), cpu, toolchain, make)
    content = make()
    descriptor, path = tempfile.mkstemp(".so", "kernel-", directory)
    with os.fdopen(descriptor, "wb") as file:
        file.write(content)
    return Path(path)


def cached_library(key: tuple[object, ...], target: Target, toolchain: Toolchain, make: Callable[[], bytes]) -> Path:
    facts = {**vars(target), "features": sorted(target.features)}
    return cached("kernel.so", (*key, facts, toolchain.identity, _generator_identity()), make)


def compile_kernel(op: Operator, target: Target, config: Config, prefix: str, resizable: bool) -> CompiledKernel:
    """`lowering.compile_kernel`, for callers that must not import TVM until they compile."""
    from tvmops.codegen import lowering

    kernel = lowering.compile_kernel(op, target, config, prefix, resizable)
    return replace(kernel, object_code=with_prefixed_symbols(kernel.object_code, prefix))


def compile_gpu_kernel(op: Operator, target: GpuTarget, config: Config, prefix: str, resizable: bool) -> GpuKernel:
    if resizable:
        raise InputError(f"a kernel for {target} cannot be resizable; build or export one for each shape")
    from tvmops.codegen import gpu_lowering

    kernel = gpu_lowering.compile_gpu_kernel(op, target, config, prefix)
    return replace(
        kernel, host=replace(kernel.host, object_code=with_prefixed_symbols(kernel.host.object_code, prefix))
    )


def link_kernel(kernel: CompiledKernel | GpuKernel, toolchain: Toolchain) -> bytes:
    if isinstance(kernel, GpuKernel):
        source = Source(['#include "gpu_kernel.h"'])
        source.add_kernel(kernel.host, "tvmops_host")
        kernel.define(source, GPU_ENTRY, "tvmops_host", public=True)
    else:
        source = Source(['#include "kernel.h"'])
        source.add_kernel(kernel, ENTRY, public=True)
    return link_source(source, toolchain)


@contextmanager
def temporary_library(content: bytes) -> Iterator[Path]:
    """As the file that `Device.load` takes."""
    with tempfile.NamedTemporaryFile(prefix="tvmops-", suffix=".so") as file:
        file.write(content)
        file.flush()
        yield Path(file.name)


def link_source(source: Source, toolchain: Toolchain) -> bytes:
    with toolchain.workshop({"table.c": source.text, **source.files}) as shop:
        return shop.link("-shared", shop.compile("table.c", "-O1"), *source.objects)


def build_support(
    toolchain: Toolchain, source: str, *flags: str, is_program: bool = False, api: Api | None = None
) -> Path:
    """One of the fixed C files as a library or a program, from the disk cache. With `api`, it uses that driver."""

    def make() -> bytes:
        with toolchain.workshop({}) as shop:
            code = shop.compile(str(C_SOURCES / source), *flags, *api_flags(api))
            driver = [driver_library(shop, api)] if api else []
            return shop.link(*([] if is_program else ["-shared"]), code, *driver, *system_libraries(shop, is_program))

    name = Path(source).stem + ("" if is_program else ".so")
    return cached(name, (flags, api, toolchain.identity, constants_header(), source_digest(C_SOURCES.parent)), make)


def _generator_identity() -> tuple[object, ...]:
    """Changes with anything that could change generated code, and is found without importing TVM."""
    package = Path(tvmops.__file__).parent
    folders = [package / name for name in ("ops", "targets", "compute", "codegen")]
    tvm = importlib.util.find_spec("tvm")
    installed = tvm and tvm.origin and Path(tvm.origin).stat().st_mtime_ns
    return source_digest(*folders, Path(schedules.__file__).parent), installed
