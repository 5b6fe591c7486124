"""The C interface of an export: NAME.h, and the definitions behind it."""

import textwrap
from collections.abc import Iterator, Sequence
from string import Template
from typing import NamedTuple

from tvmops.codegen.groups import Group
from tvmops.codegen.manifest import ALIGNMENT
from tvmops.codegen.status import MAX_THREADS, WORKSPACE_STEP, Status
from tvmops.codegen.table import Source
from tvmops.codegen.toolchain import C_SOURCES
from tvmops.ops import Convolution, FixedPoint, Image, Operator, Quant
from tvmops.ops.geometry import round_up

_C_TYPES = {"float32": "float", "float16": "uint16_t"}


class Function(NamedTuple):
    """Its texts may use $name (the library's), $group (the operator's), $kernel and $weights (with the bias)."""

    result: str
    suffix: str
    parameters: str
    body: str
    comment: str


def _c_type(dtype: str) -> str:
    return _C_TYPES.get(dtype, f"{dtype}_t")


def _functions(group: Group) -> Iterator[Function]:
    op = group.op
    tensors = f"const {_c_type(op.dtype)} *input, {_c_type(op.dtype)} *output"
    weights = bias_note = ""
    if isinstance(op, Convolution) and group.takes_weights:
        weights = f", const {_c_type(op.weights_dtype)} *weights, const {_c_type(op.bias_dtype)} *bias"
        bias_note = " The weights and bias are not needed afterwards; `bias` may be NULL."
    yield Function(
        "int",
        "create",
        f"$group **handle{weights}, int threads",
        "return tvmops_create(&$kernel, handle, $weights, threads);",
        f"With 0 `threads`, it uses the cores that the process may. On failure, *handle is NULL.{bias_note}",
    )
    if group.resizable:
        yield Function(
            "int",
            "reshape",
            "$group *handle, int batch, int height, int width",
            "return tvmops_reshape(handle, batch, height, width);",
            "Sets the input's shape and keeps the weights. It may allocate. On failure, the shape stays as it was.",
        )
        yield Function(
            "int",
            "measure",
            "int batch, int height, int width, int threads, ${name}_sizes *sizes",
            "return tvmops_measure(&$kernel, batch, height, width, threads, sizes);",
            "The output's shape and the buffers' sizes for an input's shape. `threads`, from 1, affects the workspace.",
        )
    run = "return tvmops_run(handle, input, output);"
    yield Function("int", "run", f"$group *handle, {tensors}", run, "Never allocates.")
    yield Function("void", "destroy", "$group *handle", "tvmops_destroy(handle);", "Takes NULL too.")
    yield Function(
        "int",
        "pack",
        f"void *packed{weights}",
        "return tvmops_pack(&$kernel, packed, $weights);",
        f"Without a handle: fills ${{GROUP}}_PACKED_BYTES of the caller's memory, once.{bias_note}",
    )
    yield Function(
        "int",
        "execute",
        f"const ${{name}}_context *context, {tensors}",
        "return tvmops_execute(&$kernel, context, input, output);",
        "Without a handle: runs in the context's memory, on its threads.",
    )


def add_entry_points(source: Source, name: str, groups: Sequence[Group]) -> list[str]:
    """Defines what the header declares, and returns the functions' names.

    The runtime's own types stand in for the header's, so that no name of the user's meets one of the runtime's.
    """
    source.lines += [
        f"const char *{name}_describe(int status) {{",
        "  static const char *const meanings[] = {TVMOPS_MEANINGS};",
        f'  return status >= 0 && status < {len(Status)} ? meanings[status] : "unknown status";',
        "}",
    ]
    defined = [f"{name}_describe"]
    for index, group in enumerate(groups):
        kernel = f"tvmops_operator_{index}"
        words = {"name": "tvmops", "group": "tvmops_handle", "kernel": kernel, "weights": group.define(source, kernel)}
        for function in _functions(group):
            defined.append(f"{group.name}_{function.suffix}")
            text = f"{function.result} {defined[-1]}({function.parameters}) {{ {function.body} }}"
            source.lines.append(Template(text).substitute(words))
    return defined


def header_text(name: str, groups: Sequence[Group]) -> str:
    return Template((C_SOURCES / "export.h.in").read_text("utf-8")).substitute(
        name=name,
        NAME=name.upper(),
        targets=", ".join(kernel.target.name for kernel in groups[0].kernels),
        statuses="\n".join(f"  {name.upper()}_{code.name} = {code.value}, /* {code.meaning} */" for code in Status),
        alignment=ALIGNMENT,
        max_threads=MAX_THREADS,
        groups="\n\n".join(_declare(name, group) for group in groups),
    )


def _comment(*paragraphs: str) -> str:
    lines = (line for paragraph in paragraphs for line in textwrap.wrap(paragraph, 114, max_lines=4))
    return "/* " + "\n * ".join(lines) + " */"


def _declare(name: str, group: Group) -> str:
    words = {"name": name, "group": group.name, "GROUP": group.name.upper()}
    configs = (f"Config for {kernel.target}: {kernel.config}" for kernel in group.kernels)
    lines = [_comment(repr(group.op), "", *_facts(group), *configs), f"typedef struct {group.name} {group.name};", ""]
    lines += [f"#define {group.name.upper()}_{macro} {value}" for macro, value in _macros(group)]
    for function in _functions(group):
        prototype = f"{function.result} {group.name}_{function.suffix}({function.parameters});"
        lines += ["", _comment(Template(function.comment).substitute(words)), Template(prototype).substitute(words)]
    return "\n".join(lines)


def _facts(group: Group) -> Iterator[str]:
    op = group.op

    def describe(image: Image) -> str:
        layout = image.layout if op.kind != "im2col" or image is op.input else "(batch, groups, windows, row)"
        return f"{op.dtype} {image.shape} {layout}" + (
            "" if image.is_dense else f", channel stride {image.channel_stride}"
        )

    yield f"Input: {describe(op.input)}" + (", until reshaped" if group.resizable else "")
    yield f"Output: {describe(op.output)}"
    if isinstance(op, Convolution):
        axes = op.weight_axes if len(op.weight_shape) == 4 else "HWO"
        embedded = "" if group.takes_weights else ", embedded in the library"
        yield f"Weights: {op.weights_dtype} {op.weight_shape} {axes}; bias: {op.bias_dtype} ({op.filters},){embedded}"
    if op.dtype == "float16":
        yield "Each uint16_t holds the bits of an IEEE half."
    if isinstance(op.quant, Quant):
        yield f"real = scale * (integer - zero point); rounding: {op.quant.rounding}"


def _macros(group: Group) -> Iterator[tuple[str, object]]:
    op = group.op
    for side, image in (("INPUT", op.input), ("OUTPUT", op.output)):
        yield f"{side}_SHAPE", _braced(image.shape)
        yield f"{side}_ELEMENTS", image.size
    yield from _quantization(op)
    yield "PACKED_BYTES", round_up(max(kernel.packed_bytes for kernel in group.kernels), ALIGNMENT)
    if not group.resizable:
        paths = [path for kernel in group.kernels for path in kernel.paths]
        shared = round_up(max(int(path.shared_bytes) for path in paths), WORKSPACE_STEP)
        scratch = round_up(max(int(path.scratch_bytes) for path in paths), WORKSPACE_STEP)
        yield "WORKSPACE_BYTES(threads)", f"({shared} + (size_t)(threads) * {scratch})"


def _quantization(op: Operator) -> Iterator[tuple[str, object]]:
    if isinstance(op.quant, FixedPoint):
        yield "FRACTIONAL_BITS", op.quant.fractional_bits
    elif isinstance(op.quant, Quant):
        for tensor in ("input", "weight", "output") if isinstance(op, Convolution) else ("input", "output"):
            scale = getattr(op.quant, f"{tensor}_scale")
            if isinstance(scale, tuple):
                yield f"{tensor.upper()}_SCALES", _braced([f"{value!r}f" for value in scale])
            else:
                yield f"{tensor.upper()}_SCALE", f"{scale!r}f"
            yield f"{tensor.upper()}_ZERO_POINT", f"({getattr(op.quant, f'{tensor}_zero_point')})"


def _braced(values: Sequence[object]) -> str:
    return "{" + " \\\n  ".join(textwrap.wrap(", ".join(map(str, values)), 100, break_on_hyphens=False)) + "}"
