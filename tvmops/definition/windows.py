"""Reading under a sliding window, with padding that is never built."""

from collections.abc import Callable, Sequence

from tvm import te, tirx

from tvmops.definition.primitives import Expr, TeTensor, extents_of
from tvmops.ops import Image, ImageOperator, Quant, Sweep, Windowed
from tvmops.ops.geometry import Extent, ceil_div, clamp


def read_padded(
    x: TeTensor, index: Sequence[Expr], padding: Expr, before: Sequence[Extent], after: Sequence[Extent]
) -> Expr:
    """`x[index]`, or `padding` outside it. The index passes each axis by at most `before` and `after`."""
    tests = [i >= 0 for i, amount in zip(index, before, strict=True) if _may_be_positive(amount)]
    tests += [i < n for i, n, amount in zip(index, x.shape, after, strict=True) if _may_be_positive(amount)]
    return te.if_then_else(te.all(*tests), x(*index), padding) if tests else x(*index)


def _may_be_positive(amount: Extent) -> bool:
    return not isinstance(amount, int) or amount > 0


def image_of(op: ImageOperator, x: TeTensor) -> Image:
    """The operator's input, at the batch, height and width of `x`."""
    return op.input_for(extents_of(x))


def window_reader(op: Windowed, x: TeTensor, padding: Expr) -> Callable[..., Expr]:
    """`read(n, oy, ox, ky, kx, channel)`: the element of `x` under one tap of one window."""
    image = image_of(op, x)
    rows, columns = op.sweeps_for(image)
    before = image.in_layout_order(0, rows.before, columns.before, 0)
    after = image.in_layout_order(0, rows.after, columns.after, 0)

    def read(n: Expr, oy: Expr, ox: Expr, ky: Expr, kx: Expr, channel: Expr) -> Expr:
        index = image.in_layout_order(n, rows.position(oy, ky), columns.position(ox, kx), channel)
        return read_padded(x, index, padding, before, after)

    return read


def compute_image(image: Image, element: Callable[[Expr, Expr, Expr, Expr], Expr], name: str) -> TeTensor:
    """A tensor of `element(n, y, x, channel)`, in the image's layout."""
    if image.layout == "NHWC":
        return te.compute(image.shape, lambda n, y, x, k: element(n, y, x, k), name=name)
    return te.compute(image.shape, lambda n, k, y, x: element(n, y, x, k), name=name)


def padding_of(op: ImageOperator) -> Expr:
    """The element that stands for a real 0."""
    return tirx.const(op.quant.input_zero_point if isinstance(op.quant, Quant) else 0, op.dtype)


def taps_inside(axis: Sweep, output: Extent, before: int = 0, after: int = 0) -> tuple[Extent, Extent]:
    """The (first, end) of a window's taps that lie in the input, or at most so far before or after it."""
    if isinstance(axis.size, int) and axis.before <= before and axis.after <= after:
        return 0, axis.taps
    start = axis.position(output, 0)
    first = clamp(ceil_div(-before - start, axis.dilation), 0, axis.taps)
    return first, clamp(ceil_div(axis.size + after - start, axis.dilation), 0, axis.taps)
