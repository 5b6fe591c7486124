"""The number formats in which a convolution multiplies and sums."""

from typing import NamedTuple

import numpy as np


class Format(NamedTuple):
    """The dtypes that inputs and weights are converted to. `depth` neighbours form a word, and multiply at once."""

    operand: str
    weight: str
    accumulator: str
    depth: int = 1
    is_crossed: bool = False  # see `cpu/crossing/tile.py`
    # Whether two products are added in 16 bits, as `primitives.product_pair` does. The bias makes up for its + 1.
    adds_pairs: bool = False

    @property
    def operand_bytes(self) -> int:
        return np.dtype(self.operand).itemsize

    @property
    def weight_bytes(self) -> int:
        return np.dtype(self.weight).itemsize

    @property
    def step(self) -> int:
        """The elements that one product takes."""
        return self.depth * (2 if self.is_crossed or self.adds_pairs else 1)

    @property
    def weight_word(self) -> str:
        return self.weight if self.depth == 1 else f"int{8 * self.weight_bytes * self.depth}"


# Also serves quantized operators whose sums stay below 2^24, where float32 is exact.
FLOAT = Format("float32", "float32", "float32")
HALF = Format("float16", "float16", "float16")
# Quantized sums are unsigned because they may wrap on the way to a result that fits.
WIDENING = Format("int16", "int16", "uint32")
PAIRS = Format("int16", "int16", "uint32", depth=2)
CROSSED_PAIRS = Format("int16", "int16", "uint32", depth=2, is_crossed=True)
PAIRS_OF_BYTES = Format("int16", "int8", "uint32", depth=2)
SIGNED_BYTES = Format("int8", "int8", "uint32", depth=4)
BYTE_PAIRS = Format("int8", "int8", "uint32", depth=2, adds_pairs=True)
LANEWISE_BYTE_PAIRS = Format("int8", "int8", "uint32", adds_pairs=True)
# Multiplied two pixels by two filters at a time.
BYTE_MATRICES = Format("int8", "int8", "uint32", depth=8)
MIXED_BYTES = Format("uint8", "int8", "uint32", depth=4)
FIXED = {"int8": Format("int16", "int16", "int16"), "int16": Format("int32", "int32", "int32")}
