"""A network's tensors: views of flat buffers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tvmops.ops import View


class Number(NamedTuple):
    """What an element means: real = scale × (element - zero point)."""

    dtype: str
    scale: float = 1.0
    zero_point: int = 0

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")


FLOAT32 = Number("float32")


@dataclass(frozen=True, eq=False)
class Buffer:
    """Flat memory. Nodes write it, unless it is an input of the network or has constant `data`."""

    size: int
    dtype: str
    data: np.ndarray | None = field(default=None, repr=False)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize


class Tensor(NamedTuple):
    buffer: Buffer
    view: View

    @classmethod
    def new(cls, view: View) -> "Tensor":
        """In a buffer of its own."""
        return cls(Buffer(view.span, view.dtype), view)

    @classmethod
    def constant(cls, data: np.ndarray, order: Sequence[int] | None = None) -> "Tensor":
        stored = (data if order is None else data.transpose(order)).ravel()
        return cls(Buffer(data.size, data.dtype.name, stored), View.dense(data.shape, data.dtype.name, order))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.view.shape

    @property
    def dtype(self) -> str:
        return self.view.dtype

    @property
    def data(self) -> np.ndarray | None:
        return None if self.buffer.data is None else self.view.array(self.buffer.data)

    @property
    def fills_buffer(self) -> bool:
        return self.view.elements == self.buffer.size and self.view.is_compact


class Port(NamedTuple):
    """An input or output, as the model declares it. Its buffer is the caller's."""

    name: str
    tensor: Tensor
    number: Number

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape

    @property
    def buffer(self) -> Buffer:
        return self.tensor.buffer
