"""The public testers. They differ only in the data that they draw and the tolerances that go with it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from tvmops.errors import InputError
from tvmops.ops import (
    ActivatedImage,
    AnyConvolution,
    Conv2d,
    ConvTranspose2d,
    DepthwiseConv2d,
    GlobalAvgPool,
    Im2Col,
    ImageOperator,
    Operator,
    Quant,
)
from tvmops.ops.arguments import take_parameters
from tvmops.ops.fields import integer, integers, refuse
from tvmops.records.log import LogPath
from tvmops.runtime.devices import Device
from tvmops.schedules.config import Config
from tvmops.targets import Target
from tvmops.testing import fills
from tvmops.testing.calibration import Calibration
from tvmops.testing.case import Case
from tvmops.testing.cases import IMAGE_OPERATORS
from tvmops.testing.fills import Fill
from tvmops.testing.image_case import ImageCase
from tvmops.testing.rig import Rig
from tvmops.testing.tensor_case import TensorCase

_shape = integers(1, (3,), "(batch, height, width)")


@dataclasses.dataclass(eq=False, repr=False)
class Tester:
    """Checks the kernel for `op` against the reference, on seeded data.

    `weights` and `bias` replace the drawn ones, and `has_bias=False` draws no bias. `derive_scales` replaces a
    quantized convolution's scales and output zero point by ones that fit the data. `qmin` and `qmax`, from 0 to 255,
    clamp to that part of the output's range. With `next_shapes`, the kernel is created once and also run at each
    (batch, height, width). `at_random` draws a legal config and a thread count from the seed. `inputs` replace the
    drawn ones of a `LayerTester`.
    """

    op: Operator
    _: dataclasses.KW_ONLY
    weights: np.ndarray | None = None
    bias: np.ndarray | None = None
    inputs: Sequence[np.ndarray] | None = None
    has_bias: bool = True
    derive_scales: bool = False
    qmin: int = 0
    qmax: int = 255
    next_shapes: Sequence[tuple[int, int, int]] = ()
    at_random: bool = False
    seed: int = 0
    name: str = ""

    accepts: ClassVar[tuple[type[Operator], ...]]
    __test__ = False  # pytest would take the class for a group of tests

    def __post_init__(self) -> None:
        if not isinstance(self.op, self.accepts):
            kinds = " or ".join(kind.__name__ for kind in self.accepts)
            raise refuse(f"the operator of a {type(self).__name__}", self.op, f"a {kinds}")
        integer(0, 2**63)("seed", self.seed)
        integer(integer(0, 255)("qmin", self.qmin), 255)("qmax", self.qmax)
        self.next_shapes = tuple(_shape("each of next_shapes", shape) for shape in self.next_shapes)
        if self.inputs is not None and isinstance(self.op, IMAGE_OPERATORS):
            raise InputError(f"a {type(self).__name__} draws its own inputs, to fit its tolerances")
        if (self.qmin, self.qmax) != (0, 255) and (not isinstance(self.op, ActivatedImage) or self.op.activation):
            raise InputError(f"qmin and qmax derive a clamp, which {self.op} has no room for")
        if self.derive_scales and not (isinstance(self.op, AnyConvolution) and isinstance(self.op.quant, Quant)):
            raise InputError(f"derive_scales needs a convolution under Quant, not {self.op}")

    def test(
        self,
        target: str | Target = "native",
        device: str | Device | None = None,
        threads: int | None = None,
        config: Config | None = None,
        log: LogPath | None = None,
        cc: str | None = None,
        *,
        kernel: Callable[..., Any] | None = None,
    ) -> None:
        """Raises CheckError for a wrong output, and KernelCrash for an access outside a buffer.

        `kernel` is checked in place of tvmops's own. Like `reference.compute`, it takes the operator, its inputs, and
        its weights and bias where it has those, and returns the output. A bias may be None.
        """
        if kernel is not None:
            refuse_kernel_options(
                kernel,
                target=None if target == "native" else target,
                device=device,
                threads=threads,
                config=config,
                log=log,
                cc=cc,
            )
            for case in self.cases():
                for each in (case, *(case.resized(*shape) for shape in self.next_shapes)):
                    each.check_function(kernel)
            return
        with Rig(target, device, threads, config, log, cc) as rig:
            for job in rig.jobs(self):
                rig.build_and_run(job)

    def cases(self) -> list[Case]:
        op, weights, bias = self.op, self.weights, self.bias
        if weights is not None:
            op, weights, bias = take_parameters(op, weights, bias)
        if not isinstance(op, IMAGE_OPERATORS):
            return [TensorCase(op, self.seed, inputs=self.inputs, weights=weights, bias=bias, has_bias=self.has_bias)]
        if self.derive_scales:
            chosen = [fills.full_range(op)]
        elif weights is not None and op.is_float:
            # Upstream's tolerances hold only for upstream's weights.
            chosen = [fills.signed(op)]
        else:
            chosen = self._fills(op)
        calibration = Calibration(self.derive_scales, self.qmin, self.qmax)
        return [
            ImageCase(op, self.seed, fill, weights=weights, bias=bias, has_bias=self.has_bias, calibration=calibration)
            for fill in chosen
        ]

    def _fills(self, op: ImageOperator) -> list[Fill]:
        return self._float_fills(op) if op.is_float else [fills.FITTED, fills.full_range(op)]

    def _float_fills(self, op: ImageOperator) -> list[Fill]:
        return [fills.positive(op), fills.signed(op)]

    def __str__(self) -> str:
        return self.name or str(self.op)

    def __repr__(self) -> str:
        options = []
        for field in dataclasses.fields(self)[1:]:
            value = getattr(self, field.name)
            if isinstance(value, np.ndarray) or (field.name == "inputs" and value is not None):
                options.append(f"{field.name}=...")
            elif value != field.default and field.name != "name":
                options.append(f"{field.name}={value!r}")
        return f"{type(self).__name__}({', '.join([repr(self.op), *options])})"


class ConvolutionTester(Tester):
    """XNNPACK's convolution tests: positive floats within a relative tolerance, and full-range integers."""

    accepts = (Conv2d, DepthwiseConv2d)


class ConvTransposeTester(Tester):
    """The data and tolerances of `ConvolutionTester`, for a transposed convolution."""

    accepts = (ConvTranspose2d,)


class DirectConvolutionTester(Tester):
    """Arm Compute Library's direct convolution tests, which include fixed point."""

    accepts = (Conv2d,)

    def _fills(self, op: ImageOperator) -> list[Fill]:
        small = [Fill("0 to 50", (0, 50), (-5, 5))] if isinstance(op.quant, Quant) else []
        return small + super()._fills(op)

    def _float_fills(self, op: ImageOperator) -> list[Fill]:
        return [fills.signed(op, absolute=1e-3 if op.dtype == "float32" else 0.01)]


class DepthwiseTester(Tester):
    """Arm Compute Library's native depthwise tests."""

    accepts = (DepthwiseConv2d,)

    def _float_fills(self, op: ImageOperator) -> list[Fill]:
        relative, absolute = (1e-3, 1e-4) if op.dtype == "float32" else (0.01, 0.01)
        return [fills.signed(op, relative, absolute)]


class Im2ColTester(Tester):
    """Arm Compute Library's im2col tests. Every dtype is compared bit for bit."""

    accepts = (Im2Col,)

    def _fills(self, op: ImageOperator) -> list[Fill]:
        return [fills.default_fill(op)]


class GlobalAvgPoolTester(Tester):
    """XNNPACK's global average pooling tests."""

    accepts = (GlobalAvgPool,)


class LayerTester(Tester):
    """For a `Custom`, and for the operators that networks have around their convolutions."""

    accepts = (Operator,)


def refuse_kernel_options(kernel: object, **options: object) -> None:
    if not callable(kernel):
        raise refuse("kernel", kernel, "a function of the operator and its arrays")
    for name, value in options.items():
        if value is not None:
            raise InputError(f"{name} applies to tvmops's own kernels; leave it out when you give a kernel")


def tester_for(op: Operator, **options: Any) -> Tester:
    """The usual tester of an operator. `options` are those of `Tester`."""
    for kind in (
        DepthwiseTester,
        ConvolutionTester,
        ConvTransposeTester,
        Im2ColTester,
        GlobalAvgPoolTester,
        LayerTester,
    ):
        if isinstance(op, kind.accepts):
            return kind(op, **options)
    raise refuse("op", op, "an operator, such as a Conv2d, DepthwiseConv2d, Im2Col, GlobalAvgPool or Custom")


# pytest collects every imported function whose name starts with "test".
tester_for.__test__ = False  # type: ignore[attr-defined]
