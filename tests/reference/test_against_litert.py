"""The reference's `tflite` rounding against LiteRT's own reference kernels."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tvmops import Conv2d, DepthwiseConv2d, Quant, reference
from tvmops.bench.rivals.tflite_model import layer_model
from tvmops.testing import cover
from tvmops.testing.image_case import ImageCase
from tvmops.testing.suites.parts import label

LAYERS = cover(
    3,
    kind=("dense", "grouped", "depthwise", "multiplier"),
    kernel=(1, 3, (2, 5)),
    stride=(1, (2, 3)),
    dilation=(1, 2),
    padding=("same", "valid"),
    activation=(None, "relu6"),
    per_channel=(False, True),
    ratio=(0.0003, 0.004, 0.25, 1.7),
)


def litert(op, x, weights, bias):
    model = layer_model(op, weights, bias)
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def layer(kind, per_channel, ratio, **fields):
    spread = np.linspace(0.5, 1.5, 12) if per_channel else 1
    scales = {"input_scale": 0.02, "weight_scale": ratio * spread * 0.031 / 0.02, "output_scale": 0.031}
    fields |= {"dtype": "int8", "quant": Quant(**scales, input_zero_point=-7, output_zero_point=-90, rounding="tflite")}
    if kind in ("dense", "grouped"):
        return Conv2d((2, 17, 22, 14), out_channels=12, groups=1 + (kind == "grouped"), **fields)
    multiplier = 3 if kind == "multiplier" else 1
    return DepthwiseConv2d((2, 17, 22, 12 // multiplier), multiplier=multiplier, **fields)


@pytest.mark.parametrize("row", LAYERS, ids=label)
def test_int8_layers_match_bit_for_bit(row):
    case = ImageCase(layer(**row))
    arrays = (case.op.input.view(case.input), case.weights, case.bias)
    expected = litert(case.op, *arrays)
    assert len(np.unique(expected)) > 10
    np.testing.assert_array_equal(reference.compute(case.op, *arrays), expected, strict=True)


def test_the_multiplier_comes_from_a_double():
    """A float32 ratio changes only a few outputs in a million."""
    quant = Quant(input_scale=0.0123, weight_scale=np.linspace(5e-3, 2e-2, 64), output_scale=0.077, rounding="tflite")
    case = ImageCase(Conv2d((1, 256, 256, 16), out_channels=64, kernel=1, dtype="int8", quant=quant))
    arrays = (case.op.input.view(case.input), case.weights, case.bias)
    expected = litert(case.op, *arrays)
    np.testing.assert_array_equal(reference.compute(case.op, *arrays), expected)
    assert (reference.compute(case.op.replace(quant=quant.replace(rounding="gemmlowp")), *arrays) != expected).any()
