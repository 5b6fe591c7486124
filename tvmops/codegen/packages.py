"""The files of an export: a header, and libraries that need neither TVM nor Python."""

from collections.abc import Mapping, Sequence

from tvmops.codegen.drivers import api_flags, driver_library
from tvmops.codegen.glibc import system_libraries
from tvmops.codegen.gpu_header import add_gpu_entry_points, gpu_header_text
from tvmops.codegen.gpu_manifest import GpuKernel
from tvmops.codegen.groups import AnyGroup, Group
from tvmops.codegen.header import add_entry_points, header_text
from tvmops.codegen.table import Source
from tvmops.codegen.toolchain import Toolchain
from tvmops.codegen.weights import Parameters
from tvmops.targets import GpuTarget
from tvmops.targets.gpu import Api


def c_library(name: str, groups: Sequence[AnyGroup], toolchain: Toolchain) -> dict[str, bytes]:
    source = Source(['#include "runtime.c"'])
    functions = add_entry_points(source, name, groups)
    return _link(name, header_text(name, groups), source, functions, toolchain)


def gpu_library(
    name: str, target: GpuTarget, named: Mapping[str, Parameters], kernels: Sequence[GpuKernel], toolchain: Toolchain
) -> dict[str, bytes]:
    groups = [Group(key, value, (kernel.host,)) for (key, value), kernel in zip(named.items(), kernels, strict=True)]
    source = Source(['#include "gpu_runtime.c"'])
    functions = add_gpu_entry_points(source, name, target, groups, kernels)
    return _link(name, gpu_header_text(name, target, groups), source, functions, toolchain, target.gpu.api)


def _link(
    name: str, header: str, source: Source, functions: Sequence[str], toolchain: Toolchain, api: Api | None = None
) -> dict[str, bytes]:
    visible = "".join(f"{function}; " for function in functions)
    files = {"library.c": source.text, "library.map": f"{{ global: {visible}local: *; }};", **source.files}
    with toolchain.workshop(files) as shop:
        objects = [shop.compile("library.c", *api_flags(api)), *source.objects]
        needed = [*([driver_library(shop, api)] if api else []), *system_libraries(shop)]
        flags = ("-shared", f"-Wl,-soname,lib{name}.so", "-Wl,--version-script=library.map")
        return {
            f"{name}.h": header.encode(),
            f"lib{name}.so": shop.link(*flags, *objects, *needed),
            f"lib{name}.a": shop.archive(*objects),
        }
