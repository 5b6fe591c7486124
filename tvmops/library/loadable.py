"""The libraries that Python and the devices load: one for each plan, and the runtime that drives them all.

A plan's library holds only its object code and its tables, so it links quickly and shares its loader's threads.
"""

import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

from tvmops.graph.nodes import SingleOperator
from tvmops.library.compiler import Request, compile_plans
from tvmops.library.drivers import api_flags, driver_library
from tvmops.library.glibc import system_libraries
from tvmops.library.identity import generator_identity, graph_digest
from tvmops.library.plan import Plan
from tvmops.library.source import C_SOURCES, Source
from tvmops.library.status import constants_header
from tvmops.ops import Operator
from tvmops.schedules import Config
from tvmops.targets import Target, get_target
from tvmops.targets.gpu import Api
from tvmops.toolchain.cache import cached, source_digest
from tvmops.toolchain.compilers import Compiler, Toolchain, find_toolchain
from tvmops.toolchain.workers import CompilePool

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
    """An operator's library for `Device.load`, which passes it the weights."""
    return library_for(Request(SingleOperator(op), get_target(target), [config], resizable), cc, directory)


def submit_library(
    pool: CompilePool, op: Operator, target: str | Target, config: Config, resizable: bool = False, cc: Compiler = None
) -> "Future[Path]":
    """`build_library` in a worker."""
    return pool.call(build_library, op, target, config, resizable=resizable, cc=cc, directory=pool.directory)


def library_for(request: Request, cc: Compiler = None, directory: str | Path | None = None) -> Path:
    """It comes from the disk cache, or is a new file in `directory` if that is given."""
    toolchain = find_toolchain(request.target.arch, cc)

    def make() -> bytes:
        return link_plan(compile_plans([request])[0], toolchain)

    if directory is None:
        key = (
            graph_digest(request.graph),
            *request[1:],
            toolchain.identity,
            generator_identity(node.op for node in request.graph.nodes),
        )
        return cached("kernel.so", key, make)
    content = make()
    descriptor, path = tempfile.mkstemp(".so", "kernel-", directory)
    with os.fdopen(descriptor, "wb") as file:
        file.write(content)
    return Path(path)


def link_plan(plan: Plan, toolchain: Toolchain) -> bytes:
    source = Source(["gpu/plan.h" if plan.target.api else "core/plan.h"])
    source.add_plans(ENTRY, [plan], public=True)
    # A plan with taps is checked and never timed, and optimizing its calls would take longer than running it.
    with source.compiled(toolchain, "-O0" if plan.taps else "-O1") as (shop, objects):
        return shop.link("-shared", *objects)


@contextmanager
def temporary_library(content: bytes) -> Iterator[Path]:
    """As the file that `Device.load` takes."""
    with tempfile.NamedTemporaryFile(prefix="tvmops-", suffix=".so") as file:
        file.write(content)
        file.flush()
        yield Path(file.name)


def build_support(
    toolchain: Toolchain,
    sources: Sequence[str],
    *flags: str,
    is_program: bool = False,
    is_static: bool = False,
    api: Api | None = None,
) -> Path:
    """Some of the fixed C files as a library or a program, from the disk cache. With `api`, it uses that driver."""

    flags += ("-DTVMOPS_STATIC",) * is_static

    def make() -> bytes:
        with Source(sources).compiled(toolchain, *flags, *api_flags(api)) as (shop, objects):
            if is_static:
                return shop.link("-static", "-s", *objects, "-pthread")
            driver = [driver_library(shop, api)] if api else []
            return shop.link(
                *([] if is_program else ["-shared"]), *objects, *driver, *system_libraries(shop, is_program)
            )

    name = Path(sources[-1]).stem + ("" if is_program else ".so")
    return cached(
        name, (sources, flags, api, toolchain.identity, constants_header(), source_digest(C_SOURCES.parent)), make
    )
