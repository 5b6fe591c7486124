"""The C interface of an export: NAME.h, and the definitions behind it."""

from collections.abc import Iterator, Sequence
from string import Template

from tvmops.codegen.groups import AnyGroup, Group
from tvmops.codegen.interface import Function, Interface, braced, c_type, comment, memory_macros
from tvmops.codegen.manifest import ALIGNMENT
from tvmops.codegen.network_header import network_interface
from tvmops.codegen.status import MAX_THREADS, Status
from tvmops.codegen.table import Source
from tvmops.codegen.toolchain import C_SOURCES
from tvmops.ops import Convolution, FixedPoint, Image, Operator, Quant


def _interface(group: AnyGroup) -> Interface:
    if not isinstance(group, Group):
        return network_interface(group.networks)
    op, weights = group.op, ""
    if isinstance(op, Convolution) and group.takes_weights:
        weights = f", const {c_type(op.weights_dtype)} *weights, const {c_type(op.bias_dtype)} *bias"
    paths = [path for kernel in group.kernels for path in kernel.paths if not group.resizable]
    packed, workspace = memory_macros(
        max(kernel.packed_bytes for kernel in group.kernels),
        max((int(path.shared_bytes) for path in paths), default=0),
        max((int(path.scratch_bytes) for path in paths), default=0),
    )
    configs = (f"Config for {kernel.target}: {kernel.config}" for kernel in group.kernels)
    return Interface(
        [repr(op), *facts(op, group.takes_weights, group.resizable), *configs],
        [*tensor_macros(op), packed, *([] if group.resizable else [workspace])],
        f"const {c_type(op.dtype)} *input, {c_type(op.dtype)} *output",
        "tvmops_run(handle, input, output)",
        "tvmops_execute(&$kernel, context, input, output)",
        weights,
        group.resizable,
    )


def _functions(group: Interface) -> Iterator[Function]:
    tensors, weights = group.tensors, group.weights
    bias_note = " The weights and bias are not needed afterwards; `bias` may be NULL." if weights else ""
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
    yield Function("int", "run", f"$group *handle, {tensors}", f"return {group.run};", "Never allocates.")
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
        f"return {group.execute};",
        "Without a handle: runs in the context's memory, on its threads.",
    )


def add_entry_points(source: Source, name: str, groups: Sequence[AnyGroup]) -> list[str]:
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
        for function in _functions(_interface(group)):
            defined.append(f"{group.name}_{function.suffix}")
            text = f"{function.result} {defined[-1]}({function.parameters}) {{ {function.body} }}"
            source.lines.append(Template(text).substitute(words))
    return defined


def header_text(name: str, groups: Sequence[AnyGroup]) -> str:
    return Template((C_SOURCES / "export.h.in").read_text("utf-8")).substitute(
        name=name,
        NAME=name.upper(),
        targets=", ".join(target.name for target in groups[0].targets),
        statuses="\n".join(f"  {name.upper()}_{code.name} = {code.value}, /* {code.meaning} */" for code in Status),
        alignment=ALIGNMENT,
        max_threads=MAX_THREADS,
        groups="\n\n".join(_declare(name, group) for group in groups),
    )


def _declare(name: str, group: AnyGroup) -> str:
    words, interface = {"name": name, "group": group.name, "GROUP": group.name.upper()}, _interface(group)
    lines = [comment(*interface.paragraphs), f"typedef struct {group.name} {group.name};", ""]
    lines += [f"#define {group.name.upper()}_{macro} {value}" for macro, value in interface.macros]
    for function in _functions(interface):
        prototype = f"{function.result} {group.name}_{function.suffix}({function.parameters});"
        lines += ["", comment(Template(function.comment).substitute(words)), Template(prototype).substitute(words)]
    return "\n".join(lines)


def facts(op: Operator, takes_weights: bool, resizable: bool) -> Iterator[str]:
    def describe(image: Image) -> str:
        layout = image.layout if op.kind != "im2col" or image is op.input else "(batch, groups, windows, row)"
        return f"{op.dtype} {image.shape} {layout}" + (
            "" if image.is_dense else f", channel stride {image.channel_stride}"
        )

    yield f"Input: {describe(op.input)}" + (", until reshaped" if resizable else "")
    yield f"Output: {describe(op.output)}"
    if isinstance(op, Convolution):
        axes = op.weight_axes if len(op.weight_shape) == 4 else "HWO"
        embedded = "" if takes_weights else ", embedded in the library"
        yield f"Weights: {op.weights_dtype} {op.weight_shape} {axes}; bias: {op.bias_dtype} ({op.filters},){embedded}"
    if op.dtype == "float16":
        yield "Each uint16_t holds the bits of an IEEE half."
    if isinstance(op.quant, Quant):
        yield f"real = scale * (integer - zero point); rounding: {op.quant.rounding}"


def tensor_macros(op: Operator) -> Iterator[tuple[str, object]]:
    for side, image in (("INPUT", op.input), ("OUTPUT", op.output)):
        yield f"{side}_SHAPE", braced(image.shape)
        yield f"{side}_ELEMENTS", image.size
    if isinstance(op.quant, FixedPoint):
        yield "FRACTIONAL_BITS", op.quant.fractional_bits
    elif isinstance(op.quant, Quant):
        for tensor in ("input", "weight", "output") if isinstance(op, Convolution) else ("input", "output"):
            scale = getattr(op.quant, f"{tensor}_scale")
            if isinstance(scale, tuple):
                yield f"{tensor.upper()}_SCALES", braced([f"{value!r}f" for value in scale])
            else:
                yield f"{tensor.upper()}_SCALE", f"{scale!r}f"
            yield f"{tensor.upper()}_ZERO_POINT", f"({getattr(op.quant, f'{tensor}_zero_point')})"
