"""The reference against the node tests that ship in the onnx package."""

import importlib

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_tests

from tvmops import Conv2d, GlobalAvgPool, Quant, reference
from tvmops.ops.quantization import ROUNDINGS


def published(op_type):
    """Importing a module registers its cases. Collecting those of all operators would take far longer."""
    importlib.import_module(f"{node_tests.__name__}.{op_type.lower()}")
    cases = [case for case in node_tests._NodeTestCases if case.model.graph.node[0].op_type == op_type]
    assert cases
    return [pytest.param(case.model.graph.node[0], *case.data_sets[0], id=case.name) for case in cases]


def convolution(node, x, weights, **fields):
    given = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    op = Conv2d(
        x.shape,
        layout="NCHW",
        dtype=x.dtype,
        out_channels=len(weights),
        kernel=weights.shape[2:],
        stride=given.get("strides", 1),
        dilation=given.get("dilations", 1),
        groups=given.get("group", 1),
        padding="same" if given.get("auto_pad", b"").startswith(b"SAME") else given.get("pads", 0),
        **fields,
    )
    return op.replace(padding=op.pads[2:] + op.pads[:2]) if given.get("auto_pad") == b"SAME_LOWER" else op


@pytest.mark.parametrize(("node", "inputs", "outputs"), published("Conv"))
def test_conv(node, inputs, outputs):
    np.testing.assert_array_equal(reference.compute(convolution(node, *inputs[:2]), *inputs), outputs[0], strict=True)


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize(("node", "inputs", "outputs"), published("QLinearConv"))
def test_qlinearconv(node, inputs, outputs, rounding):
    x, x_scale, x_zero, weights, w_scale, w_zero, y_scale, y_zero, *bias = inputs
    quant = Quant(
        input_scale=x_scale.item(),
        input_zero_point=x_zero.item(),
        weight_scale=w_scale,
        weight_zero_point=w_zero.item(),
        output_scale=y_scale.item(),
        output_zero_point=y_zero.item(),
        rounding=rounding,
    )
    op = convolution(node, x, weights, quant=quant)
    np.testing.assert_array_equal(reference.compute(op, x, weights, *bias), outputs[0], strict=True)


@pytest.mark.parametrize(("node", "inputs", "outputs"), published("GlobalAveragePool"))
def test_global_average_pool(node, inputs, outputs):
    op = GlobalAvgPool(inputs[0].shape, layout="NCHW")
    np.testing.assert_allclose(reference.compute(op, *inputs), outputs[0], rtol=1e-6, atol=1e-7, strict=True)
