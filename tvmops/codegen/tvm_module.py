"""An export as a module for `tvm.runtime.load_module`: the same object code behind TVM's calling convention."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tvmops.codegen.glibc import system_libraries
from tvmops.codegen.groups import Group
from tvmops.codegen.table import Source
from tvmops.codegen.toolchain import Toolchain
from tvmops.codegen.weights import wide_shape
from tvmops.errors import ToolError
from tvmops.ops import Convolution, Image

_DLPACK_CODES = {"i": "kDLInt", "u": "kDLUInt", "f": "kDLFloat"}


def ffi_include_flag() -> str:
    """Lets C include TVM's C interface. Found without importing it."""
    package = importlib.util.find_spec("tvm_ffi")
    if not (package and package.origin):
        raise ToolError("found no tvm_ffi: run `pip install apache-tvm-ffi`")
    return f"-I{Path(package.origin).with_name('include')}"


def tvm_module(name: str, groups: Sequence[Group], toolchain: Toolchain) -> dict[str, bytes]:
    source = Source(['#include "tvm_module.c"'])
    for index, group in enumerate(groups):
        _define(source, group, f"tvmops_operator_{index}")
    files = {"module.c": source.text, "module.map": "{ global: __tvm_ffi_*; local: *; };", **source.files}
    with toolchain.workshop(files) as shop:
        objects = [shop.compile("module.c", ffi_include_flag()), *source.objects]
        return {
            f"{name}.so": shop.link("-shared", "-Wl,--version-script=module.map", *objects, *system_libraries(shop))
        }


def _tensor(dtype: str, shape: Sequence[int]) -> str:
    element = np.dtype(dtype)
    extents = ", ".join(map(str, shape))
    return f'{{{{{_DLPACK_CODES[element.kind]}, {element.itemsize * 8}, 1}}, {len(shape)}, {{{extents}}}, "{dtype}"}}'


def _channel_axis(image: Image) -> int:
    return image.layout.index("C")


def _define(source: Source, group: Group, kernel: str) -> None:
    op, state = group.op, f"{kernel}_state"
    embedded = group.define(source, kernel)
    fields = [f".kernel = &{kernel}", ".lock = PTHREAD_MUTEX_INITIALIZER"]
    for side, image in (("input", op.input), ("output", op.output)):
        fields += [
            f".{side} = {_tensor(op.dtype, wide_shape(image))}",
            f".{side}_channel_axis = {_channel_axis(image)}",
        ]
    functions = {group.name: "tvmops_call"}
    if isinstance(op, Convolution) and group.takes_weights:
        fields += [f".weights = {_tensor(op.weights_dtype, op.weight_shape)}"]
        fields += [f".bias = {_tensor(op.bias_dtype, [op.filters])}"]
        functions[f"{group.name}_set_weights"] = "tvmops_set_weights"
    else:
        fields.append(f".embedded = {{{embedded}}}")
    source.lines.append(f"static tvmops_function {state} = {{{', '.join(fields)}}};")
    source.lines += [f"TVMOPS_EXPORT({name}, {function}, {state})" for name, function in functions.items()]
    source.lines.append(f"__attribute__((destructor)) static void {state}_end(void) {{ tvmops_drop(&{state}); }}")
