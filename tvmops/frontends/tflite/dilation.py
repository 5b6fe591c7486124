"""TensorFlow writes a dilated convolution as a plain one between SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND."""

from collections.abc import Sequence

from tvmops.frontends.builder import Builder
from tvmops.frontends.values import Value
from tvmops.graph.nodes import Node
from tvmops.graph.tensors import Tensor
from tvmops.ops import Convolution
from tvmops.ops.movement.spec import Pad, Reshape, Transpose

# From (batch, rows, block rows, columns, block columns, channels).
BLOCKS_FIRST = (2, 4, 0, 1, 3, 5)


def as_dilated(builder: Builder, y: Value, blocks: Sequence[int], crops: Sequence[Sequence[int]]) -> Value | None:
    """What BATCH_TO_SPACE_ND makes of the image `y`, if that is such a convolution's output."""
    producers = {node.outputs[0]: node for node in builder.nodes}

    def source(tensor: Tensor) -> Node | None:
        node = producers.get(tensor)
        return source(node.inputs[0]) if node and isinstance(node.op, Reshape) else node

    layer = source(y.tensor)
    if not (layer and isinstance(op := layer.op, Convolution) and op.stride == (1, 1) and not any(op.pads)):
        return None
    moved = source(layer.inputs[0])
    if not (moved and isinstance(moved.op, Transpose) and moved.op.axes == BLOCKS_FIRST):
        return None
    batch, rows, down, columns, across, channels = moved.op.input_shape
    # A signal is one column here, and one row in a convolution.
    turn = -1 if op.input_shape[1:3] != (rows, columns) and columns == across == 1 else 1
    has_same_images = (op.input_shape[1:3][::turn], op.input.channels) == ((rows, columns), channels)
    if [down, across] != list(blocks) or not has_same_images or y.shape[1:] != (*op.output[1:3][::turn], op.filters):
        return None

    x, amounts = Value(moved.inputs[0], y.number), [(0, 0)] * 4
    shape, padded = (batch, rows * down, columns * across, channels), source(x.tensor)
    x, value = builder.reshape(x, shape), 0.0
    if padded and isinstance(padded.op, Pad) and padded.op.output_shape == shape:
        x, value = x._replace(tensor=padded.inputs[0]), padded.op.value
        amounts = [(before, after) for _, before, after in padded.op.sides]
    # To crop the output is to pad the input less.
    for axis, (before, after) in enumerate(crops, 1):
        amounts[axis] = amounts[axis][0] - before, amounts[axis][1] - after
    x = builder.pad(x, amounts, value)
    x = builder.reshape(x, (batch, *x.shape[1:3][::turn], channels))
    dilation = [own * block for own, block in zip(op.dilation, blocks[::turn], strict=True)]
    z = builder.emit(op.replace(input_shape=x.shape, dilation=dilation), [x], y.number, layer.weights, layer.bias)
    return builder.reshape(z, (batch, *z.shape[1:3][::turn], op.filters))
