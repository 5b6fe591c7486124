"""ConvTranspose2d. The random operators of the soak include it too."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from support.marks import mostly_slow

import tvmops
from tvmops import ConvTranspose2d, FixedPoint, InputError, Quant, reference
from tvmops.testing import ConvTransposeTester, validate

OPERATORS = [
    ConvTranspose2d((2, 7, 9, 16), out_channels=24, kernel=4, stride=2, padding=1, activation="relu"),
    ConvTranspose2d(
        (1, 6, 5, 12),
        out_channels=3,
        kernel=3,
        stride=2,
        padding="same",
        dtype="uint8",
        quant=Quant(weight_scale=(0.001, 0.002, 0.003)),
    ),
    ConvTranspose2d((1, 16, 5, 9), out_channels=16, groups=16, kernel=4, stride=2, padding=3, layout="NCHW"),
    ConvTranspose2d(
        (1, 5, 5, 8), out_channels=6, kernel=(1, 2), stride=(2, 3), output_padding=1, output_channel_stride=9
    ),
]


@pytest.mark.parametrize("op", mostly_slow(OPERATORS, fast=OPERATORS[2:]), ids=str)
def test_each_algorithm(op):
    configs = {config.algorithm: config for config in reversed(tvmops.configs(op))}
    assert len(configs) > 1
    for config in configs.values():
        ConvTransposeTester(op).test(config=config)


@pytest.mark.slow
def test_resizable_kernels():
    assert not validate(
        [ConvTransposeTester(op, next_shapes=[(1, 1, 1), (2, 4, 13)]) for op in OPERATORS[:2] + OPERATORS[3:]]
    )


def test_nchw_takes_the_weights_of_onnx_and_pytorch():
    fields = {"kernel": (3, 2), "stride": (2, 3), "dilation": (2, 1), "padding": (1, 0, 2, 1), "output_padding": (1, 2)}
    op, rng = ConvTranspose2d((2, 6, 4, 5), out_channels=6, layout="NCHW", **fields), np.random.default_rng(0)
    x, weights = (rng.standard_normal(shape, "float32") for shape in (op.input_shape, op.weight_shape))
    settings = {"strides": op.stride, "dilations": op.dilation, "pads": op.padding, "output_padding": op.output_padding}
    node = helper.make_node("ConvTranspose", ["x", "w"], ["y"], **settings)
    x_port, w_port, y_port = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xwy")
    graph = helper.make_graph([node], "test", [x_port, w_port], [y_port])
    (wanted,) = ReferenceEvaluator(helper.make_model(graph)).run(None, {"x": x, "w": weights})
    np.testing.assert_allclose(tvmops.build(op, weights)(x), wanted, atol=1e-5)

    # Each group is such a convolution of its own channels.
    grouped = op.replace(input_shape=(2, 12, 4, 5), out_channels=12, groups=2)
    found = tvmops.build(grouped, np.concatenate([weights, 2 * weights]))(np.concatenate([x, x], 1))
    np.testing.assert_allclose(found, np.concatenate([wanted, 2 * wanted], 1), atol=2e-5)


def test_outputs_that_no_tap_reaches_see_no_nan():
    op = ConvTranspose2d((1, 3, 3, 8), out_channels=8, kernel=1, stride=2)
    arrays = np.full(op.input_shape, np.nan, "float32"), np.ones(op.weight_shape, "float32"), np.ones(8, "float32")
    found = tvmops.build(op, *arrays[1:])(arrays[0])
    np.testing.assert_array_equal(found, reference.compute(op, *arrays))
    assert (found[0, 1] == 1).all()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"padding": 5}, "leaves no output of a 4×4 input"),
        ({"padding": "same", "output_padding": 1}, "0 with the padding 'same'"),
        ({"dtype": "int16", "quant": FixedPoint(4)}, "a Quant or None"),
        ({"groups": 3}, "a divisor"),
    ],
)
def test_bad_fields(fields, message):
    with pytest.raises(InputError, match=message):
        ConvTranspose2d((1, 4, 4, 8), out_channels=8, kernel=3, stride=2, **fields)


def test_a_padding_that_empties_small_inputs_is_not_resizable(tmp_path):
    with pytest.raises(InputError, match="leaves no output of a 1×1 input"):
        tvmops.export(OPERATORS[2], tmp_path, resizable=True)


@pytest.mark.slow
def test_tuning(tmp_path):
    tvmops.tune([OPERATORS[0]], budget=10, threads=1, log=tmp_path / "log.jsonl")
    weights = np.ones(OPERATORS[0].weight_shape, "float32")
    assert tvmops.build(OPERATORS[0], weights, threads=1, log=tmp_path / "log.jsonl").source != "default"
