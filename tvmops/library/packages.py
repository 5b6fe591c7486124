"""The files of an export, by format. None needs Python, and only the format "tvm" needs TVM."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tvmops.errors import ToolError
from tvmops.library.drivers import api_flags, driver_library
from tvmops.library.glibc import system_libraries
from tvmops.library.interface import Group, statuses
from tvmops.library.linking import shared_files, static_flags
from tvmops.library.source import Source, render, runtime_includes
from tvmops.library.status import MAX_THREADS
from tvmops.targets.systems import NONE, System
from tvmops.toolchain.compilers import Toolchain


def c_library(name: str, groups: Sequence[Group], toolchain: Toolchain) -> dict[str, bytes]:
    values, system, api = _template_values(name, groups, toolchain.system), toolchain.system, groups[0].plan.target.api
    source = _source(groups, runtime_includes(groups[0].plan.target, system))
    source.add("entry_points.c", **values)
    files = {f"{name}.h": render("export.h", max_threads=MAX_THREADS, **values).encode()}
    with source.compiled(toolchain, *api_flags(api)) as (shop, objects):
        if system.shared_library:
            inputs = [*objects, *([driver_library(shop, api)] if api else [])]
            files |= shared_files(
                shop, name, inputs, render("symbols.txt", **values).split(), groups[0].plan.times_nodes
            )
        return files | {f"lib{name}.a": shop.archive(*objects)}


def cmake_package(name: str, groups: Sequence[Group], system: System) -> dict[str, bytes]:
    """Beside a `c_library`."""
    return {f"{name}Config.cmake": render("config.cmake", **_template_values(name, groups, system)).encode()}


def python_module(name: str, groups: Sequence[Group], system: System) -> dict[str, bytes]:
    """Beside a `c_library`."""
    return {f"{name}.py": render("module.py", **_template_values(name, groups, system)).encode()}


def _template_values(name: str, groups: Sequence[Group], system: System) -> dict[str, Any]:
    target = groups[0].plan.target
    values = {"name": name, "groups": groups, "api": target.api, "statuses": statuses(target), "system": system}
    return values | {"has_handles": system != NONE, "static_flags": static_flags(system, target.api)}


def tvm_module(name: str, groups: Sequence[Group], toolchain: Toolchain) -> dict[str, bytes]:
    """For `tvm.runtime.load_module`: the same object code behind TVM's calling convention."""
    source = _source(groups, [*runtime_includes(groups[0].plan.target, toolchain.system), "tvm/tvm_module.c"])
    source.add("tvm_module.c", groups=groups, dtype=np.dtype)
    with source.compiled(toolchain, ffi_include_flag()) as (shop, objects):
        shop.add({"module.map": "{ global: __tvm_ffi_*; local: *; };"})
        return {
            f"{name}.so": shop.link("-shared", "-Wl,--version-script=module.map", *objects, *system_libraries(shop))
        }


def _source(groups: Sequence[Group], includes: Sequence[str]) -> Source:
    source = Source(includes)
    for index, group in enumerate(groups):
        source.add_plans(f"tvmops_operator_{index}", group.plans)
    return source


def ffi_include_flag() -> str:
    """Lets C include TVM's C interface. Found without importing it."""
    package = importlib.util.find_spec("tvm_ffi")
    if not (package and package.origin):
        raise ToolError("found no tvm_ffi: run `pip install apache-tvm-ffi`")
    return f"-I{Path(package.origin).with_name('include')}"
