"""TFLite's operators that pick, repeat or rearrange elements."""

from tvmops.frontends.indexing import (
    depth_to_space,
    expand,
    gather,
    gather_nd,
    pad_from_inside,
    rearranged,
    space_to_depth,
    stack,
    tile,
    unstack,
)
from tvmops.frontends.tflite.dilation import BLOCKS_FIRST, as_dilated
from tvmops.frontends.tflite.node import Handler, TfliteNode
from tvmops.frontends.values import Value
from tvmops.ops.fields import axis_of, integer


def _slice(node: TfliteNode) -> Value:
    x = node.elements()
    for axis, (first, count) in enumerate(zip(node.integers(1, "starts"), node.integers(2, "sizes"), strict=True)):
        x = node.builder.take(x, axis, range(first, x.shape[axis] if count == -1 else first + count))
    return x


def _strided_slice(node: TfliteNode) -> Value:
    x, shape, axis = node.elements(), list[int](), 0
    entries = list(zip(*(node.integers(position, "bounds") for position in (1, 2, 3)), strict=True))
    for bit, (begin, end, step) in enumerate(entries):
        masks = ("begin", "end", "ellipsis", "newAxis", "shrinkAxis")
        from_edge, to_edge, is_ellipsis, is_new, shrinks = (node.attributes[f"{mask}Mask"] >> bit & 1 for mask in masks)
        if is_ellipsis:
            later = sum(not node.attributes["newAxisMask"] >> other & 1 for other in range(bit + 1, len(entries)))
            shape, axis = [*shape, *x.shape[axis : len(x.shape) - later]], len(x.shape) - later
        elif is_new:
            shape.append(1)
        else:
            positions = range(x.shape[axis])[None if from_edge else begin : None if to_edge or shrinks else end : step]
            x = node.builder.take(x, axis, positions[:1] if shrinks else positions)
            shape, axis = shape + [len(positions)] * (not shrinks), axis + 1
    return node.builder.reshape(x, [*shape, *x.shape[axis:]])


def _split(node: TfliteNode) -> list[Value]:
    x, axis, count = node.elements(1), node.integer(0, "axes"), integer(1)("numSplits", node.attributes["numSplits"])
    return node.builder.split(x, axis, [x.shape[axis_of(x.shape, axis)] // count] * count)


def _split_v(node: TfliteNode) -> list[Value]:
    node.attributes.ignore("numSplits")  # The sizes tell it.
    x, sizes, axis = node.elements(), node.integers(1, "sizes"), node.integer(2, "axes")
    rest = x.shape[axis_of(x.shape, axis)] - sum(size for size in sizes if size != -1)
    return node.builder.split(x, axis, [rest if size == -1 else size for size in sizes])


def _pack(node: TfliteNode) -> Value:
    node.attributes.ignore("valuesCount")
    return stack(node.builder, list(map(node.elements, range(len(node.inputs)))), node.attributes["axis"])


def _unpack(node: TfliteNode) -> list[Value]:
    node.attributes.ignore("num")
    return unstack(node.builder, node.elements(), node.attributes["axis"])


def _mirror_pad(node: TfliteNode) -> Value:
    mode = {0: "reflect", 1: "symmetric"}[node.attributes["mode"]]
    return pad_from_inside(node.builder, node.elements(), node.integers(1, "paddings"), mode)


def _block(node: TfliteNode) -> int:
    return integer(1)("blockSize", node.attributes["blockSize"])


def _as_image(node: TfliteNode) -> tuple[Value, list[int], list[list[int]]]:
    """The input with four axes, its blocks, and the amounts to pad or to crop. A signal is an image of one column."""
    x, blocks, amounts = node.elements(), node.integers(1, "blocks"), node.integers(2, "amounts")
    if len(x.shape) == 3:
        return node.builder.reshape(x, (*x.shape[:2], 1, -1)), [*blocks, 1], [*amounts, [0, 0]]
    return x, blocks, amounts


def _like_input(node: TfliteNode, y: Value) -> Value:
    return node.builder.reshape(y, (*y.shape[:2], -1)) if len(node.x.shape) == 3 else y


def _space_to_batch(node: TfliteNode) -> Value:
    x, (down, across), amounts = _as_image(node)
    x = node.builder.pad(x, [(0, 0), *amounts, (0, 0)], x.number.zero_point)
    batch, rows, columns, channels = x.shape[0], x.shape[1] // down, x.shape[2] // across, x.shape[3]
    split = batch, rows, down, columns, across, channels
    return _like_input(node, rearranged(node.builder, x, split, BLOCKS_FIRST, (-1, rows, columns, channels)))


def _batch_to_space(node: TfliteNode) -> Value:
    x, (down, across), amounts = _as_image(node)
    if dilated := as_dilated(node.builder, x, (down, across), amounts):
        return _like_input(node, dilated)
    _, rows, columns, channels = x.shape
    split, joined = (down, across, -1, rows, columns, channels), (-1, rows * down, columns * across, channels)
    y = rearranged(node.builder, x, split, (2, 3, 0, 4, 1, 5), joined)
    for axis, (before, after) in enumerate(amounts, 1):
        y = node.builder.take(y, axis, range(before, y.shape[axis] - after))
    return _like_input(node, y)


HANDLERS: dict[str, Handler] = {
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "SPLIT": _split,
    "SPLIT_V": _split_v,
    "PACK": _pack,
    "UNPACK": _unpack,
    "MIRROR_PAD": _mirror_pad,
    "TILE": lambda node: tile(node.builder, node.elements(), node.integers(1, "repeats")),
    "BROADCAST_TO": lambda node: expand(node.builder, node.elements(), node.integers(1, "shapes")),
    "GATHER": lambda node: gather(node.builder, node.elements(), node.plain(1), node.attributes["axis"]),
    "GATHER_ND": lambda node: gather_nd(node.builder, node.elements(), node.plain(1)),
    "DEPTH_TO_SPACE": lambda node: depth_to_space(node.builder, node.elements(), [_block(node)] * 2),
    "SPACE_TO_DEPTH": lambda node: space_to_depth(node.builder, node.elements(), _block(node)),
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_space,
}
