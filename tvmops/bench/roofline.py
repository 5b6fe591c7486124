"""A device's limits, measured with the operators that come closest to them, so that any device can measure its own."""

import functools
import math

from tvmops import schedules
from tvmops.bench.kernels import time_kernels
from tvmops.bench.results import Roof
from tvmops.ops import AnyConvolution, Conv2d, FixedPoint, GlobalAvgPool, Im2Col, ImageOperator, Operator, TypedOperator
from tvmops.ops.matmul.spec import MatMul
from tvmops.testing.image_case import ImageCase
from tvmops.tuning.site import Site
from tvmops.workloads.forms import in_dtype

_SMALLEST_SET, _LARGEST_SET = 16 << 10, 64 << 20
_PROBE_SECONDS = 0.1


class Roofline:
    def __init__(self, site: Site) -> None:
        self._site = site
        # Images that keep the whole device busy.
        self._batch = 4 * site.target.gpu.units if site.target.api else site.threads
        self._best_seconds = functools.cache(self._measure)

    def roof(self, op: Operator) -> Roof:
        return Roof(self.peak(op) if isinstance(op, AnyConvolution | MatMul) else None, self.bandwidth(op.traffic))

    def peak(self, op: TypedOperator) -> float:
        """Operations a second in the operator's arithmetic, on a long reduction whose data stay in the caches."""
        # 12 × 24 pixels and 96 filters divide into every usual register tile.
        probe: ImageOperator = Conv2d((self._batch, 12, 24, 256), out_channels=96, kernel=1)
        if isinstance(op.quant, FixedPoint):
            probe = probe.replace(dtype=op.dtype, quant=op.tuning_form().quant)
        elif not op.is_float:
            probe = probe.replace(input_shape=(self._batch, 12, 24, 1024))
            probe = in_dtype(probe, "int8")
        return probe.flop / self._best_seconds(probe, 4)

    def bandwidth(self, working_set: int) -> float:
        """Bytes a second when reading or copying, whichever is more, at the power of four below `working_set`."""
        size = min(max(4 ** int(math.log(working_set, 4)), _SMALLEST_SET), _LARGEST_SET)
        # One image for each thread, of 256-byte pixels.
        threads = self._batch
        pixels = max(size // 256 // threads, 2)
        probes = GlobalAvgPool((threads, pixels, 1, 64)), Im2Col((threads, 1, pixels // 2, 64), kernel=1)
        return max(probe.traffic / self._best_seconds(probe, 1) for probe in probes)

    def _measure(self, probe: ImageOperator, guesses: int) -> float:
        case, configs = ImageCase(probe), schedules.configs(probe, self._site.target, self._site.threads)
        return min(time_kernels(self._site, [(case, config) for config in configs[:guesses]], _PROBE_SECONDS * guesses))
