"""Camera frames as a model's input: bytes in NHWC, which the network normalizes itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tvmops.errors import InputError
from tvmops.frontends.builder import Builder
from tvmops.frontends.values import EIGHT_BITS, Constant, Value
from tvmops.graph.tensors import FLOAT32, Number
from tvmops.ops.fields import choice, is_sequence, real, refuse

BYTES = Number("uint8")
NODE_NAME = "camera frames"


@dataclass(frozen=True)
class Frames:
    """The model gets (byte - mean) / std, as RGB. `order` is that of the frames' channels: "rgb" or "bgr".

    `mean` and `std` count in steps of a byte. Each is one number, or three for R, G and B.
    """

    order: str = "rgb"
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "order", choice("rgb", "bgr")("order", self.order))
        for name in ("mean", "std"):
            given: Any = getattr(self, name)
            values = tuple(real(name, value) for value in (given if is_sequence(given) else [given]))
            least = 1e-30 if name == "std" else -1e30
            if len(values) not in (1, 3) or not all(least < value < 1e30 for value in values):
                raise refuse(name, given, f"one {'positive ' * (name == 'std')}finite number, or three")
            object.__setattr__(self, name, values)

    def channel_axis(self, name: str, extents: Sequence[int | None], usual: int) -> int:
        """Of the model's own input. `usual` is its format's."""
        for count in (3, 1) if len(extents) == 4 else ():
            for axis in (usual, 4 - usual):
                if extents[axis] == count:
                    return axis
        raise InputError(f"frames need an image of 1 or 3 channels, but input {name!r} is {list(extents)}")

    def normalized(self, builder: Builder, frames: Value, channel_axis: int, number: Number) -> Value:
        """The model's own input. These nodes fuse into one, whose transposition the first convolution takes back."""
        mean, std = (np.array(values, "float32").reshape(1, 1, 1, -1) for values in (self.mean, self.std))
        if (channels := frames.shape[3]) < max(mean.size, std.size):
            raise InputError("the model's image has one channel, so mean and std are one number each")
        if not (number.is_float or number.dtype in EIGHT_BITS):
            raise InputError(f"frames need an input of floats or of 8 bits, not of {number.dtype}")
        builder.name = NODE_NAME
        x = builder.take(frames, 3, range(channels)[:: -1 if self.order == "bgr" else 1])
        x = builder.convert(x)
        x = builder.binary("subtract", x, Constant(mean), FLOAT32) if mean.any() else x
        x = builder.binary("divide", x, Constant(std), FLOAT32) if (std != 1).any() else x
        x = builder.convert(x, number)
        return builder.transpose(x, 0, 3, 1, 2) if channel_axis == 1 else x
