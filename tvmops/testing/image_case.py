"""One run of an operator on images: its data, and the check of its output."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from tvmops import reference
from tvmops.errors import CheckError, InputError
from tvmops.ops import ActivatedImage, AnyConvolution, Conv2d, Im2Col, ImageOperator, Quant
from tvmops.schedules.config import Config
from tvmops.testing import fills
from tvmops.testing.calibration import Calibration
from tvmops.testing.case import Case
from tvmops.testing.fills import Fill
from tvmops.testing.tolerance import Exact, Interval

# For floats, NaNs that no arithmetic yields.
_POISON = {"float32": 0x7FEDA5A5, "float16": 0x7EA5, "int16": 0xA5A5, "int8": 0xA5, "uint8": 0xA5}
# An output with fewer elements can be all near zero by chance, and then its largest is no measure of error.
_FEW_OUTPUTS = 32


class ImageCase(Case):
    """Seeded data for `op`, with the reference's answer.

    `weights` and `bias` replace the drawn ones. With a `calibration`, `self.op` is the operator that it derives.
    """

    op: ImageOperator

    def __init__(
        self,
        op: ImageOperator,
        seed: int = 0,
        fill: Fill | None = None,
        *,
        weights: np.ndarray | None = None,
        bias: np.ndarray | None = None,
        has_bias: bool = True,
        calibration: Calibration | None = None,
    ) -> None:
        self.fill = fill or fills.default_fill(op)
        super().__init__(op, seed, weights, bias, self.fill.name)
        rng = np.random.default_rng(seed)
        if isinstance(op, AnyConvolution):
            self._draw_parameters(op, rng, has_bias)
        elif weights is not None or bias is not None:
            raise InputError(f"{type(op).__name__} takes no weights or bias")
        self.input = np.full(op.input.size, np.nan if op.is_float else np.iinfo(op.dtype).max, op.dtype)
        self._expected = self._draw_input(rng, calibration or Calibration())

    def resized(self, batch: int, height: int, width: int) -> Self:
        """Fresh input of another shape, for the same weights, scales and clamps."""
        op = self.op.resized(batch, height, width)
        return type(self)(op, self.seed + 1, self.fill, weights=self.weights, bias=self.bias, has_bias=False)

    def poisoned_output(self) -> np.ndarray:
        """A flat output buffer in which no element is right."""
        output = np.full(self.op.output.size, _POISON[self.op.dtype], _bits(self.op)).view(self.op.dtype)
        if isinstance(self._expected, Exact) and not self.op.is_float:
            # Unlike the complement, this is not what an overflow or an error of one would give.
            self.op.output.view(output)[...] = self._expected.expected ^ 0x55
        return output

    def check(self, flat_output: np.ndarray, config: Config | None) -> None:
        """Raises CheckError unless every output is right, and every gap is as `poisoned_output` left it."""
        image, poison = self.op.output, _POISON[self.op.dtype]
        flat_output = np.ascontiguousarray(
            reference.check_array("the output", flat_output, (image.size,), self.op.dtype)
        )
        values, bits, winograd = (
            image.view(flat_output),
            flat_output.view(_bits(self.op)),
            config is not None and config.algorithm == "winograd",
        )
        wrong = self._expected.rejects(values, winograd)
        if self.op.is_float:
            wrong |= image.view(bits) == poison
        if wrong.any():
            index = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
            unwritten = image.view(bits)[index] == image.view(self.poisoned_output().view(bits.dtype))[index]
            found = f"{values[index]!s}{' (never written)' if unwritten else ''}"
            problem = f"{self._name(index)} is {found}, but the reference is {self._expected.describe(index, winograd)}"
            raise CheckError(self.describe(f"{problem}; {wrong.sum():,} of {wrong.size:,} outputs are wrong", config))
        if not image.is_dense:
            touched = bits != poison
            image.view(touched)[...] = False
            if touched.any():
                offset = touched.argmax()
                raise CheckError(
                    self.describe(f"the gap at offset {offset} was overwritten with {flat_output[offset]!s}", config)
                )

    @property
    def inputs(self) -> list[np.ndarray]:
        return [self.op.input.view(self.input)]

    def flat_output(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        flat = self.poisoned_output()
        self.op.output.view(flat)[...] = outputs[0]
        return flat

    def _draw_parameters(self, op: AnyConvolution, rng: fills.Rng, has_bias: bool) -> None:
        if self.weights is None:
            self.weights = self.fill.weights(op, rng)
            if isinstance(op, Conv2d) and op.sparsity:
                zero = op.quant.weight_zero_point if isinstance(op.quant, Quant) else 0
                self.weights[rng.random(op.weight_shape) < op.sparsity] = zero
        reference.check_array("weights", self.weights, op.weight_shape, op.weights_dtype)
        if self.bias is None and has_bias:
            self.bias = self.fill.bias(op, rng, self.weights)

    def _draw_input(self, rng: fills.Rng, calibration: Calibration) -> Exact | Interval:
        op, x = self.op, self.op.input.view(self.input)
        if not isinstance(op, ActivatedImage):
            x[...] = self.fill.input(op, rng, None)
            return Exact(reference.compute(op, x))
        few = op.is_float and np.prod(op.output_shape) < _FEW_OUTPUTS
        inputs = (self.fill.input(op, rng, self.weights) for _ in range(4 if few else 1))
        draws = ((drawn, reference.accumulate(op, drawn, self.weights, self.bias)) for drawn in inputs)
        x[...], sums = max(draws, key=lambda draw: max(draw[1].max(), -draw[1].min()))
        self.op = op = calibration.apply(op, sums)
        return Interval(op, sums, self.fill.tolerance) if op.is_float else Exact(reference.finish(op, sums))

    def _name(self, index: tuple[int, ...]) -> str:
        if isinstance(self.op, Im2Col):
            return "output[{0}, {1}, {2}, {3}] (image {0}, group {1}, row {2}, column {3})".format(*index)
        n, y, x, channel = index if self.op.output.layout == "NHWC" else (index[0], *index[2:], index[1])
        group = f"group {channel // self.op.group_outputs}, " if isinstance(self.op, AnyConvolution) else ""
        return f"output{list(index)} (image {n}, pixel ({y}, {x}), {group}channel {channel})"


def _bits(op: ImageOperator) -> str:
    return f"uint{8 * np.dtype(op.dtype).itemsize}"
