"""Quantization and clamps derived from the sums of a test's own data, as XNNPACK's testers derive them."""

import math
from dataclasses import dataclass

import numpy as np

from tvmops.ops import ActivatedImage, AnyConvolution, Quant
from tvmops.reference.windows import channels_last


@dataclass(frozen=True)
class Calibration:
    """`qmin` and `qmax` run from 0 to 255 for every dtype. `scales` replaces a convolution's scales."""

    scales: bool = False
    qmin: int = 0
    qmax: int = 255

    def apply(self, op: ActivatedImage, sums: np.ndarray) -> ActivatedImage:
        """`op` with what its sums call for. Nothing that the sums depend on changes."""
        if self.scales and isinstance(op, AnyConvolution) and isinstance(op.quant, Quant):
            op = op.replace(quant=_fitted_scales(op, op.quant, sums))
        if (self.qmin, self.qmax) == (0, 255):
            return op
        if isinstance(op.quant, Quant):
            least = np.iinfo(op.dtype).min
            return op.replace(quant=op.quant.replace(qmin=least + self.qmin, qmax=least + self.qmax))
        ends = np.interp([self.qmin, self.qmax], [0, 255], [sums.min(), sums.max()])
        if op.quant:
            limits = np.iinfo(op.dtype)
            low, high = np.clip(ends, limits.min, limits.max) * 0.5**op.quant.fractional_bits
        else:
            low, high = ends.astype(op.dtype).tolist()
        return op.replace(activation=(low if self.qmin else -math.inf, high if self.qmax < 255 else math.inf))


def _fitted_scales(op: AnyConvolution, quant: Quant, sums: np.ndarray) -> Quant:
    # The range takes in zero, or the zero point would saturate and so would every output.
    by_channel = channels_last(sums, op.output.layout)
    low, high = by_channel.min((0, 1, 2), initial=0), by_channel.max((0, 1, 2), initial=0)
    least = np.iinfo(op.dtype).min
    if isinstance(quant.weight_scale, tuple):
        ratios = np.minimum(128 / np.maximum(high, 1), 127 / np.maximum(-low, 1))
        ratios = np.clip(ratios, 2.0**-32, 1 - 2.0**-24).astype("float32")
        return quant.replace(input_scale=1, weight_scale=ratios, output_scale=1, output_zero_point=least + 127)
    scale = max(int(high.max() - low.min()), 1) / 255
    zero_point = least + round(-int(low.min()) / scale)
    return quant.replace(input_scale=1, weight_scale=1, output_scale=scale, output_zero_point=zero_point)


def with_upstream_zero_point(op: AnyConvolution) -> AnyConvolution:
    """Inputs centre just off the middle of their range, so that a kernel that ignores the zero point fails."""
    assert isinstance(op.quant, Quant)
    return op.replace(quant=op.quant.replace(input_zero_point=np.iinfo(op.dtype).min + 127))
