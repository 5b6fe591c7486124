"""ONNX's images and sliding windows, in one or two dimensions, as NHWC with explicit padding."""

from collections.abc import Sequence
from typing import Any

from tvmops.frontends.builder import Builder
from tvmops.frontends.source_node import Attributes
from tvmops.frontends.transposed import TransposedAxis
from tvmops.frontends.values import Constant, Unsupported, Value
from tvmops.ops.fields import integer
from tvmops.ops.geometry import sweep


def image(builder: Builder, x: Value) -> Value:
    """A signal is an image of one row."""
    if len(x.shape) not in (3, 4):
        raise Unsupported(f"{len(x.shape) - 2} spatial dimensions")
    return builder.transpose(x if len(x.shape) == 4 else builder.reshape(x, (*x.shape[:2], 1, -1)), 0, 2, 3, 1)


def restored(builder: Builder, y: Value, source: Value) -> Value:
    """The inverse of `image`."""
    y = builder.transpose(y, 0, 3, 1, 2)
    return y if len(source.shape) == 4 else builder.reshape(y, (*y.shape[:2], -1))


def window(attributes: Attributes, x: Value, kernel: Sequence[int]) -> tuple[dict[str, Any], tuple[int, ...]]:
    """The fields of a windowed operator, and the padding without what `ceil_mode` adds."""
    rank, mode = len(kernel), attributes.get("auto_pad") or b"NOTSET"
    if mode not in (b"NOTSET", b"VALID", b"SAME_UPPER", b"SAME_LOWER"):
        raise Unsupported(f"the auto_pad {mode.decode(errors='replace')!r}")

    def pair(name: str, values: Sequence[int], neutral: int) -> list[int]:
        return [integer(neutral)(name, value) for value in [neutral] * (2 - rank) + list(values or [neutral] * rank)]

    pads = attributes.get("pads", ())
    if any(pads) and mode != b"NOTSET":
        raise Unsupported("both pads and auto_pad")
    kernel = pair("kernel_shape", kernel, 1)
    strides, dilations = (pair(name, attributes.get(name, ()), 1) for name in ("strides", "dilations"))
    axes = zip(
        x.shape[1:3],
        kernel,
        strides,
        dilations,
        pair("pads", pads[:rank], 0),
        pair("pads", pads[rank:], 0),
        strict=True,
    )
    sides = []
    for size, taps, stride, dilation, before, after in axes:
        is_same = mode.startswith(b"SAME")
        axis = sweep(
            size, taps, stride, dilation, None if is_same else (before, after), bool(attributes.get("ceil_mode"))
        )
        if is_same:
            before, after = (axis.before, max(axis.after, 0))[:: -1 if mode == b"SAME_LOWER" else 1]
        elif attributes.get("ceil_mode") and axis.position(axis.outputs - 1, 0) >= size:
            # No window may start in the padding.
            axis = axis._replace(outputs=axis.outputs - 1)
        is_rounded_up = attributes.get("ceil_mode") and not is_same
        sides.append((before, after, max(axis.after, 0) if is_rounded_up else after))
    (top, bottom, lowest), (left, right, rightmost) = sides
    fields = {"kernel": kernel, "stride": strides, "dilation": dilations, "padding": (top, left, lowest, rightmost)}
    return fields, (top, left, bottom, right)


def convolution(attributes: Attributes, x: Value, filters: Constant) -> tuple[Constant, dict[str, Any]]:
    """The weights as OHWI, and the fields of the window."""
    kernel = filters.shape[2:]
    if tuple(attributes.get("kernel_shape", kernel)) != kernel:
        raise Unsupported(f"a kernel_shape other than that of its weights, {kernel}")
    if x.shape[3] != filters.shape[1] * attributes.get("group", 1):
        raise Unsupported(f"weights of shape {filters.shape} on {x.shape[3]} channels")
    filters = (filters.with_axes(2) if len(kernel) == 1 else filters).transposed(0, 2, 3, 1)
    return filters, window(attributes, x, kernel)[0]


def transposed_axes(attributes: Attributes, x: Value, kernel: Sequence[int]) -> list[TransposedAxis]:
    rank, mode = len(kernel), attributes.get("auto_pad") or b"NOTSET"
    if mode not in (b"NOTSET", b"VALID", b"SAME_UPPER", b"SAME_LOWER"):
        raise Unsupported(f"the auto_pad {mode.decode(errors='replace')!r}")
    strides, dilations = (attributes.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads, extra = attributes.get("pads") or [0] * 2 * rank, attributes.get("output_padding") or [0] * rank
    wanted, axes = attributes.get("output_shape", ())[-rank:], [TransposedAxis(1, 1, 1, 0)] * (2 - rank)
    for axis, size in enumerate(x.shape[3 - rank : 3]):
        stride, dilation = integer(1)("strides", strides[axis]), integer(1)("dilations", dilations[axis])
        whole = (size - 1) * stride + (kernel[axis] - 1) * dilation + 1 + extra[axis]
        before, outputs = pads[axis], whole - pads[axis] - pads[axis + rank]
        if wanted or mode.startswith(b"SAME"):
            outputs = wanted[axis] if wanted else min(size * stride, whole)
            before = (max(whole - outputs, 0) + (mode != b"SAME_UPPER")) // 2
        axes.append(TransposedAxis(outputs, stride, dilation, before))
    return axes
