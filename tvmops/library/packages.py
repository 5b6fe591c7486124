"""The files of an export, by format. None needs Python, and only the format "tvm" needs TVM."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tvmops.errors import ToolError
from tvmops.library.drivers import api_flags, driver_library
from tvmops.library.glibc import system_libraries
from tvmops.library.interface import Group, statuses
from tvmops.library.source import Source, render, runtime_includes
from tvmops.library.status import MAX_THREADS
from tvmops.ops import ImageOperator
from tvmops.ops.arguments import wide_shape
from tvmops.ops.fields import refuse
from tvmops.toolchain.compilers import Toolchain


def c_library(name: str, groups: Sequence[Group], toolchain: Toolchain) -> dict[str, bytes]:
    target = groups[0].plan.target
    values = {"name": name, "groups": groups, "api": target.api, "statuses": statuses(target)}
    source = _source(groups, runtime_includes(target))
    source.add("entry_points.c", **values)
    shared = target.system.shared_library.format(name)
    with source.compiled(toolchain, *api_flags(target.api)) as (shop, objects):
        needed = [*([driver_library(shop, target.api)] if target.api else []), *system_libraries(shop)]
        shop.add({"library.map": render("library.map", **values)})
        flags = ("-shared", f"-Wl,-soname,{shared}", "-Wl,--version-script=library.map")
        return {
            f"{name}.h": render("export.h", max_threads=MAX_THREADS, **values).encode(),
            shared: shop.link(*flags, *objects, *needed),
            f"lib{name}.a": shop.archive(*objects),
        }


def tvm_module(name: str, groups: Sequence[Group], toolchain: Toolchain) -> dict[str, bytes]:
    """For `tvm.runtime.load_module`: the same object code behind TVM's calling convention."""
    for group in groups:
        if not isinstance(group.op, ImageOperator):
            raise refuse("format", "tvm", f"'c' for a {type(group.op).__name__}; for TVM, use tvmops.prim_func")
    source = _source(groups, [*runtime_includes(groups[0].plan.target), "tvm/tvm_module.c"])
    source.add("tvm_module.c", groups=groups, wide_shape=wide_shape, dtype=np.dtype)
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
