"""Draws random graphs. An operator is a function here, and one in each of `onnx_files` and `tflite_files`."""

import math
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from tvmops.fuzz.recipes import Form, Recipe, Shape, Step
from tvmops.ops.geometry import with_extent

_FORMS = {
    Form("onnx", "float32"): 7,
    **{Form("onnx", dtype, "QDQ"): 1 for dtype in ("int8", "uint8")},
    Form("onnx", "uint8", "QOperator"): 1,
    Form("tflite", "float32"): 4,
    **{Form("tflite", dtype): 2 for dtype in ("int8", "uint8")},
    Form("tflite", "int8", "float edges"): 1,
}
_LARGEST = 40_000
_ACTIVATIONS = ("relu", "relu", "relu6", "sigmoid", "tanh", "hard_swish", "leaky_relu")
_FLOAT_ACTIVATIONS = {"onnx": ("abs", "elu", "hard_sigmoid", "softplus", "gelu"), "tflite": ("abs", "elu", "square")}


class _Graph:
    def __init__(self, rng: random.Random, form: Form) -> None:
        self.rng, self.form = rng, form
        self.steps: list[Step] = []
        self.channel_axis = 1 if form.format == "onnx" else 3

    def add(self, kind: str, inputs: tuple[int, ...], shape: Any, **settings: Any) -> int:
        self.steps.append(Step(kind, inputs, tuple(map(int, shape)), settings, self.rng.getrandbits(32)))
        return len(self.steps) - 1

    def shape(self, x: int) -> Shape:
        return self.steps[x].shape

    def image_shape(self, batch: int, height: int, width: int, channels: int) -> Shape:
        return (batch, channels, height, width) if self.channel_axis == 1 else (batch, height, width, channels)

    def image(self, x: int) -> tuple[int, Shape]:
        """`x` with four axes, and its (batch, height, width, channels)."""
        if len(self.shape(x)) != 4:
            x = self.add("reshape", (x,), self.factors(math.prod(self.shape(x)), 4))
        batch, *rest = self.shape(x)
        return x, (batch, *rest[1:], rest[0]) if self.channel_axis == 1 else self.shape(x)

    def factors(self, size: int, count: int) -> Shape:
        extents = []
        for place in range(count - 1):
            extents.append(self.rng.choice([n for n in range(1, 33 if place else 3) if size % n == 0]))
            size //= extents[-1]
        return (*extents, size)

    def channels(self) -> int:
        return self.rng.choice([1, 2, 3, 4, 8, 16, 32, 48, self.rng.randint(1, 70), self.rng.randint(1, 20)])

    def earlier(self, fits: Callable[[Shape], bool]) -> int | None:
        options = [number for number, step in enumerate(self.steps) if fits(step.shape)]
        return self.rng.choice(options) if options else None

    def clamp(self) -> str | None:
        """One that TFLite fuses into the operator."""
        return self.rng.choice([None, None, "relu", "relu6"]) if self.form.format == "tflite" else None

    def window(self, size: Shape, dilates: bool) -> tuple[dict[str, Any], Shape]:
        """Its settings, and the output's height and width."""
        rng = self.rng
        kernel = rng.choice([(1, 1), (2, 2), (3, 3), (3, 3), (3, 3), (5, 5), (rng.randint(1, 4), rng.randint(1, 5))])
        stride = rng.choice([(1, 1)] * 4 + [(2, 2), (rng.randint(1, 3), rng.randint(1, 3))])
        dilation = rng.choice([(1, 1)] * 5 + [(2, 2), (1, 3)]) if dilates else (1, 1)
        spans = (np.array(kernel) - 1) * dilation + 1
        if rng.random() < 0.7 or (spans > size).any():
            outputs = -(-np.array(size) // stride)
            total = np.maximum((outputs - 1) * stride + spans - size, 0)
            padding, pads = "same", (*(total // 2).tolist(), *(total - total // 2).tolist())
        else:
            outputs, padding, pads = (size - spans) // stride + 1, "valid", (0, 0, 0, 0)
        settings = {"kernel": kernel, "stride": stride, "padding": padding, "pads": pads}
        return settings | ({"dilation": dilation} if dilates else {}), tuple(outputs)


def _convolution(graph: _Graph, x: int) -> int:
    x, (batch, *size, channels) = graph.image(x)
    window, size = graph.window(tuple(size), dilates=True)  # type: ignore[assignment]
    divisors = [n for n in (2, 3, 4) if channels % n == 0 and graph.form.dtype != "uint8"]
    groups = graph.rng.choice([1, 1, 1, 1, channels, channels, *divisors[:1]])
    outputs = graph.rng.choice([channels, graph.channels()]) if groups == 1 else groups * graph.rng.choice([1, 1, 2, 5])
    shape = graph.image_shape(batch, size[0], size[1], outputs)
    return graph.add("convolution", (x,), shape, **window, groups=groups, clamp=graph.clamp())


def _pool(graph: _Graph, x: int) -> int:
    x, (batch, height, width, channels) = graph.image(x)
    window, size = graph.window((height, width), dilates=False)
    shape = graph.image_shape(batch, size[0], size[1], channels)
    return graph.add("pool", (x,), shape, function=graph.rng.choice(["max", "average"]), **window, clamp=graph.clamp())


def _mean(graph: _Graph, x: int) -> int:
    shape, rng = graph.shape(x), graph.rng
    axes = sorted(rng.sample(range(len(shape)), rng.randint(1, max(len(shape) - 1, 1))))
    if len(shape) == 4 and rng.random() < 0.6:
        axes = [axis for axis in (1, 2, 3) if axis != graph.channel_axis]
    keeps = len(axes) == len(shape) or rng.random() < 0.7
    kept = [1 if axis in axes else extent for axis, extent in enumerate(shape) if keeps or axis not in axes]
    return graph.add("mean", (x,), kept, axes=axes, keeps=keeps)


def _dense(graph: _Graph, x: int) -> int:
    return graph.add("dense", (x,), (*graph.shape(x)[:-1], graph.channels()), clamp=graph.clamp())


def _activation(graph: _Graph, x: int) -> int:
    names = _ACTIVATIONS + _FLOAT_ACTIVATIONS[graph.form.format] * (graph.form.dtype == "float32")
    return graph.add("activation", (x,), graph.shape(x), name=graph.rng.choice(names))


def _binary(graph: _Graph, x: int) -> int:
    """The other side is a constant, a new input or an earlier tensor, and either side may be the one that repeats."""
    shape, rng = graph.shape(x), graph.rng
    settings = {"function": rng.choice(["add", "add", "multiply", "subtract"]), "swapped": rng.random() < 0.4}
    partial = tuple(rng.choice([1, extent]) for extent in shape)
    per_channel = tuple(extent if axis == graph.channel_axis % len(shape) else 1 for axis, extent in enumerate(shape))
    other = rng.choice([(), (), shape, partial, partial[rng.randrange(len(shape)) :], per_channel])

    def broadcasts(earlier: Shape) -> bool:
        return len(earlier) == len(shape) and all(
            1 in pair or pair[0] == pair[1] for pair in zip(earlier, shape, strict=True)
        )

    source = rng.choice(["constant", "constant", "earlier", "earlier", "earlier", "input"])
    if source == "constant":
        return graph.add("binary", (x,), shape, **settings, constant=other, clamp=graph.clamp())
    y = graph.earlier(broadcasts) if source == "earlier" else None
    y = graph.add("input", (), other or shape) if y is None else y
    return graph.add("binary", (x, y), np.broadcast_shapes(shape, graph.shape(y)), **settings, clamp=graph.clamp())


def _chain(graph: _Graph, x: int) -> int:
    for _ in range(graph.rng.randint(2, 5)):
        x = graph.rng.choice([_binary, _binary, _activation])(graph, x)
    return x


def _gate(graph: _Graph, x: int) -> int:
    """As in swish, or with a mean on the way, in squeeze and excitation."""
    source = x
    if graph.rng.random() < 0.5:
        axes = [axis for axis in range(1, len(graph.shape(x))) if axis != graph.channel_axis] or [0]
        source = graph.add(
            "mean", (x,), [1 if a in axes else n for a, n in enumerate(graph.shape(x))], axes=axes, keeps=True
        )
    gate = graph.add("activation", (source,), graph.shape(source), name="sigmoid")
    return graph.add(
        "binary", (x, gate), graph.shape(x), function="multiply", swapped=graph.rng.random() < 0.5, clamp=None
    )


def _normalization(graph: _Graph, x: int) -> int:
    if graph.form.format != "onnx" or len(graph.shape(x)) < 2:
        return _binary(graph, x)
    return graph.add("batch_normalization", (x,), graph.shape(x))


def _concatenation(graph: _Graph, x: int) -> int:
    shape, parts = graph.shape(x), [x]
    axis = graph.channel_axis if len(shape) == 4 and graph.rng.random() < 0.6 else graph.rng.randrange(len(shape))

    def fits(other: Shape) -> bool:
        return len(other) == len(shape) and other[:axis] + other[axis + 1 :] == shape[:axis] + shape[axis + 1 :]

    for _ in range(graph.rng.randint(1, 2)):
        other = graph.earlier(fits)
        parts.append(x if other is None else other)
    graph.rng.shuffle(parts)
    length = sum(graph.shape(part)[axis] for part in parts)
    return graph.add("concatenation", tuple(parts), (*shape[:axis], length, *shape[axis + 1 :]), axis=axis)


def _pad(graph: _Graph, x: int) -> int:
    shape, rng = graph.shape(x), graph.rng
    axes = rng.sample(range(len(shape)), min(rng.randint(1, 2), len(shape)))
    if is_border := len(shape) == 4 and rng.random() < 0.6:
        axes = [axis for axis in (1, 2, 3) if axis != graph.channel_axis]
    amounts = [(rng.randint(0, 2), rng.randint(0, 2)) if axis in axes else (0, 0) for axis in range(len(shape))]
    y = graph.add("pad", (x,), np.add(shape, np.sum(amounts, 1)), amounts=amounts)
    return _convolution(graph, y) if is_border and rng.random() < 0.7 else y


def _reshape(graph: _Graph, x: int) -> int:
    return graph.add("reshape", (x,), graph.factors(math.prod(graph.shape(x)), graph.rng.randint(2, 4)))


def _transpose(graph: _Graph, x: int) -> int:
    order = graph.rng.sample(range(len(graph.shape(x))), len(graph.shape(x)))
    return graph.add("transpose", (x,), [graph.shape(x)[axis] for axis in order], order=order)


def _softmax(graph: _Graph, x: int) -> int:
    axis = graph.rng.randrange(len(graph.shape(x))) if graph.form.format == "onnx" else -1
    return graph.add("softmax", (x,), graph.shape(x), axis=axis)


def _prelu(graph: _Graph, x: int) -> int:
    shape = graph.shape(x)
    if graph.form.format == "tflite" and not (graph.form.dtype == "float32" and len(shape) == 4):
        return _activation(graph, x)
    slopes = [extent if axis == graph.channel_axis else 1 for axis, extent in enumerate(shape)]
    return graph.add("prelu", (x,), shape, constant=tuple(slopes[1:]))


def _resize(graph: _Graph, x: int) -> int:
    x, (batch, height, width, channels) = graph.image(x)
    rng = graph.rng
    size = rng.choice([(2 * height, 2 * width), (rng.randint(1, 20), rng.randint(1, 20))])
    is_linear = rng.random() < 0.5
    coordinates = rng.choice(["half_pixel", "align_corners", "asymmetric"])
    shape = graph.image_shape(batch, *size, channels)
    return graph.add("resize", (x,), shape, is_linear=is_linear, coordinates=coordinates)


def _slice(graph: _Graph, x: int) -> int:
    shape, rng = graph.shape(x), graph.rng
    axis = rng.choice([graph.channel_axis % len(shape), rng.randrange(len(shape))])
    first, last = sorted(rng.randrange(shape[axis]) for _ in range(2))
    step = rng.choice([1, 1, 1, 1, 2, 3, -1, -2])
    count, start = (last - first) // abs(step) + 1, first if step > 0 else last
    return graph.add("slice", (x,), with_extent(shape, axis, count), axis=axis, start=start, step=step)


def _shuffle_unit(graph: _Graph, x: int) -> int:
    """Splits the channels, joins them again with more that are computed from one part, and may shuffle them all."""
    x, _ = graph.image(x)
    shape, axis, rng = graph.shape(x), graph.channel_axis, graph.rng
    cut = rng.choice([shape[axis] // 2, rng.randrange(shape[axis])])
    parts = [
        graph.add("slice", (x,), with_extent(shape, axis, count), axis=axis, start=start, step=1)
        for start, count in ((0, cut), (cut, shape[axis] - cut))
        if count
    ]
    parts = [*parts[: rng.choice([1, 2])], _activation(graph, parts[-1])]
    shape = with_extent(shape, axis, sum(graph.shape(part)[axis] for part in parts))
    y = graph.add("concatenation", tuple(parts), shape, axis=axis)
    if rng.random() < 0.7:
        groups = rng.choice([n for n in (2, 3, 4) if shape[axis] % n == 0] or [1])
        y = graph.add("reshape", (y,), (*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :]))
        order = [*range(axis), axis + 1, axis, *range(axis + 2, 5)]
        y = graph.add("transpose", (y,), [graph.shape(y)[own] for own in order], order=order)
        y = graph.add("reshape", (y,), shape)
    return rng.choice([_shuffle_unit, _convolution, _convolution])(graph, y)


def _transposed_convolution(graph: _Graph, x: int) -> int:
    x, (batch, *size, _) = graph.image(x)
    rng, padding = graph.rng, graph.rng.choice(["same", "valid"])
    stride = rng.choice([(2, 2), (2, 2), (rng.randint(1, 3), rng.randint(1, 3))])
    kernel = np.add(stride, rng.choice([(0, 0), (1, 1), (2, 2), (rng.randint(0, 3), rng.randint(0, 3))]))
    removed = (kernel - stride) * (padding == "same")
    height, width = np.multiply(size, stride) + kernel - stride - removed
    pads = (*(removed // 2).tolist(), *(removed - removed // 2).tolist())
    settings = {"kernel": tuple(kernel.tolist()), "stride": stride, "padding": padding, "pads": pads, "clamp": None}
    return graph.add(
        "transposed_convolution", (x,), graph.image_shape(batch, height, width, graph.channels()), **settings
    )


def _depth_to_space(graph: _Graph, x: int) -> int:
    x, (batch, height, width, channels) = graph.image(x)
    if channels % 4:
        return _resize(graph, x)
    return graph.add("depth_to_space", (x,), graph.image_shape(batch, 2 * height, 2 * width, channels // 4))


def _reflect(graph: _Graph, x: int) -> int:
    amounts = [[graph.rng.choice([0, min(graph.rng.randint(1, 3), n - 1)]) for _ in range(2)] for n in graph.shape(x)]
    return graph.add("reflect", (x,), np.add(graph.shape(x), np.sum(amounts, 1)), amounts=amounts)


def _tile(graph: _Graph, x: int) -> int:
    repeats = [graph.rng.choice([1, 1, 2, 3]) for _ in graph.shape(x)]
    return graph.add("tile", (x,), np.multiply(graph.shape(x), repeats), repeats=repeats)


def _gather(graph: _Graph, x: int) -> int:
    shape, rng = graph.shape(x), graph.rng
    axis = rng.randrange(len(shape))
    indices = rng.choices(range(shape[axis]), k=rng.randint(1, 20))
    return graph.add("gather", (x,), with_extent(shape, axis, len(indices)), axis=axis, indices=indices)


def _product(graph: _Graph, x: int) -> int:
    """Of two computed tensors: `x` by its own transpose, as in attention, or by a new input."""
    shape = graph.shape(x)
    if len(shape) < 2:
        return _dense(graph, x)
    *batch, rows, columns = range(len(shape))
    if graph.rng.random() < 0.6:
        y = graph.add("transpose", (x,), (*shape[:-2], shape[-1], shape[-2]), order=[*batch, columns, rows])
    else:
        y = graph.add("input", (), (shape[-1], graph.channels()))
    return graph.add("product", (x, y), (*shape[:-1], graph.shape(y)[-1]))


def _reduce(graph: _Graph, x: int) -> int:
    shape, rng = graph.shape(x), graph.rng
    axes = sorted(rng.sample(range(len(shape)), rng.randint(1, max(len(shape) - 1, 1))))
    kept = [1 if axis in axes else extent for axis, extent in enumerate(shape)]
    return graph.add("reduce", (x,), kept, function=rng.choice(["sum", "max", "min"]), axes=axes)


def _choice(graph: _Graph, x: int) -> int:
    """The greater or the lesser of two tensors: directly, or by a comparison and a selection."""
    y = graph.earlier(lambda shape: shape == graph.shape(x)) or 0
    y = y if y != x and graph.shape(y) == graph.shape(x) else graph.add("input", (), graph.shape(x))
    return graph.add("choice", (x, y), graph.shape(x), function=graph.rng.choice(["maximum", "minimum", "where"]))


def _function(graph: _Graph, x: int) -> int:
    return graph.add("function", (x,), graph.shape(x), name=graph.rng.choice(["neg", "sin", "cos", "log_softmax"]))


def _layer_normalization(graph: _Graph, x: int) -> int:
    return graph.add("layer_normalization", (x,), graph.shape(x), in_pieces=graph.rng.random() < 0.5)


def _for_floats(draw: Callable[[_Graph, int], int]) -> Callable[[_Graph, int], int]:
    """TFLite has no 8-bit form of some operators, and for others one that tvmops does not match bit for bit."""
    return lambda graph, x: (_chain if graph.form.format == "tflite" and graph.form.dtype != "float32" else draw)(
        graph, x
    )


# Each with its weight in the draw.
_OPERATORS: dict[Callable[[_Graph, int], int], int] = {
    **{_convolution: 12, _pool: 3, _mean: 2, _dense: 2, _softmax: 1},
    **{_activation: 4, _binary: 7, _chain: 6, _gate: 2, _normalization: 2},
    **{_concatenation: 3, _pad: 2, _reshape: 2, _transpose: 3, _slice: 3, _resize: 2, _prelu: 1},
    **{_transposed_convolution: 2, _depth_to_space: 1, _reflect: 1, _tile: 1, _gather: 1, _shuffle_unit: 2},
    **{_for_floats(draw): 2 for draw in (_product, _reduce, _choice, _function, _layer_normalization)},
}


def random_recipe(seed: int, number: int) -> Recipe:
    rng = random.Random(f"{seed} {number}")
    graph = _Graph(rng, rng.choices(list(_FORMS), list(_FORMS.values()))[0])
    size = rng.choice([1, 1, 1, 2]), rng.randint(1, 20), rng.randint(2, 24), graph.channels()
    x = graph.add("input", (), graph.image_shape(*size))
    for _ in range(rng.randint(2, 8)):
        # Going on from an earlier tensor starts a branch.
        source, known = x if rng.random() < 0.8 else rng.randrange(len(graph.steps)), len(graph.steps)
        y = rng.choices(list(_OPERATORS), list(_OPERATORS.values()))[0](graph, source)
        if known > 1 and any(math.prod(step.shape) > _LARGEST for step in graph.steps[known:]):
            del graph.steps[known:]
        else:
            x = y
    read = {x for step in graph.steps for x in step.inputs}
    outputs = [n for n, step in enumerate(graph.steps) if step.inputs and (n not in read or rng.random() < 0.1)]
    return Recipe(graph.form, graph.steps, outputs).pruned()
