import json
import math
import pickle

import numpy as np
import pytest

import tvmops
from tvmops import Activation, Conv2d, DepthwiseConv2d, FixedPoint, GlobalAvgPool, Im2Col, InputError, Quant
from tvmops.ops import operator_from_dict
from tvmops.testing import random_operator

RANDOM = [random_operator(np.random.default_rng(seed)) for seed in range(400)]


def conv(shape=(1, 8, 8, 4), **fields):
    return Conv2d(shape, **{"out_channels": 6, "kernel": 3} | fields)


@pytest.mark.parametrize(
    ("size", "fields", "outputs", "pads"),
    [
        (8, {}, 6, (0, 0)),
        (8, {"stride": 2}, 3, (0, 0)),
        (8, {"stride": 2, "ceil_mode": True}, 4, (0, 1)),
        (8, {"stride": 2, "padding": "same"}, 4, (0, 1)),
        (7, {"stride": 2, "padding": "same"}, 4, (1, 1)),
        (8, {"kernel": 2, "stride": 4, "padding": "same"}, 2, (0, 0)),
        (8, {"dilation": 3, "padding": "same"}, 8, (3, 3)),
        (1, {"kernel": 5, "dilation": 3}, 1, (0, 12)),
        (2, {"kernel": 1, "stride": 2, "padding": 1, "ceil_mode": True}, 3, (1, 2)),
    ],
)
def test_output_size_and_padding(size, fields, outputs, pads):
    op = conv((1, size, size, 4), **fields)
    assert op.output_shape == (1, outputs, outputs, 6)
    assert op.pads[::2] == op.pads[1::2] == pads


def test_shapes_follow_the_layouts():
    assert conv(kernel=(3, 5), groups=2).weight_shape == (6, 3, 5, 2)
    assert conv((1, 4, 8, 8), layout="NCHW", kernel=(3, 5)).weight_shape == (6, 4, 3, 5)
    assert conv(kernel=(3, 5), weight_layout="HWIO").weight_shape == (3, 5, 4, 6)
    assert conv(kernel=(3, 5), output_layout="NCHW").output_shape == (1, 6, 6, 4)
    assert DepthwiseConv2d((1, 8, 8, 4), kernel=(3, 5), multiplier=2).weight_shape == (3, 5, 8)
    assert Im2Col((2, 4, 8, 8), layout="NCHW", kernel=3, groups=2, has_bias=True).output_shape == (2, 2, 36, 19)
    assert GlobalAvgPool((2, 4, 8, 8), layout="NCHW").output_shape == (2, 4, 1, 1)


def test_the_last_pixel_or_image_has_no_gap():
    assert conv(input_channel_stride=7).input.size == 63 * 7 + 4
    assert conv((2, 4, 8, 8), layout="NCHW", input_channel_stride=7).input.size == (7 + 4) * 64


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"layout": "nhwc", "dtype": "FLOAT32"}, {}),
        ({"dtype": np.float16}, {"dtype": "float16"}),
        ({"padding": "valid", "stride": [1, 1], "activation": "identity"}, {}),
        ({"padding": (1, 2)}, {"padding": (1, 2, 1, 2)}),
        ({"input_channel_stride": 4, "output_channel_stride": 6, "output_layout": "NHWC"}, {}),
        ({"activation": (0.5, 6)}, {"activation": Activation("lu_bounded_relu", a=6, b=0.5)}),
        ({"dtype": "int8"}, {"dtype": "int8", "quant": Quant()}),
    ],
)
def test_spellings_of_one_operator_are_equal(one, other):
    assert conv(**one) == conv(**other)
    assert hash(conv(**one)) == hash(conv(**other))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"shape": (8, 8, 4)}, "input_shape is .* four positive integers"),
        ({"shape": (1, 0, 8, 4)}, "input_shape"),
        ({"shape": (1, 2**16, 2**16, 4)}, "the limit is"),
        ({"padding": 2**30}, "the limit is"),
        ({"kernal": 3}, "Did you mean 'kernel'"),
        ({"kernel": 2.5}, "kernel is 2.5"),
        ({"stride": True}, "stride is True"),
        ({"padding": -1}, "padding is -1"),
        ({"padding": "full"}, "unknown padding 'full'"),
        ({"groups": 4}, "groups is 4"),
        ({"dtype": "float64"}, "unknown dtype 'float64'"),
        ({"dtype": "int16"}, "FixedPoint"),
        ({"sparsity": 80}, "sparsity is 80"),
        ({"input_channel_stride": 3}, "input_channel_stride is 3"),
        ({"activation": "rellu"}, "Did you mean 'relu'"),
        ({"activation": (6, 0)}, r"\(min, max\)"),
        ({"activation": (math.nan, 1)}, "activation min is nan"),
        ({"activation": {"name": "relu", "a": 1}}, "no parameter 'a'"),
        ({"weight_dtype": "int8"}, "weight_dtype is 'int8'"),
        ({"quant": Quant(input_scale=2)}, "dtype is 'float32'"),
        ({"quant": Quant()}, "dtype is 'float32'"),
        ({"dtype": "int8", "activation": "tanh"}, "a clamp"),
        ({"dtype": "int8", "quant": {"input_scale": 0}}, "input_scale is 0"),
        ({"dtype": "int8", "quant": {"input_zero_point": 128}}, "input_zero_point is 128"),
        ({"dtype": "int8", "quant": {"weight_scale": [1, 2]}}, "weight_scale has 2 values"),
        ({"dtype": "int8", "quant": {"input_scale": 1e30, "weight_scale": 1e30}}, "overflows"),
        ({"dtype": "int8", "quant": {"qmin": 5, "qmax": 4}}, "qmin is 5"),
        ({"dtype": "int8", "quant": {"qmax": -1}, "activation": "relu"}, "leaves no value"),
        ({"dtype": "int8", "quant": FixedPoint(8)}, "fractional_bits is 8"),
    ],
)
def test_bad_fields_are_named(fields, message):
    with pytest.raises(InputError, match=message):
        conv(**fields)


def test_operators_are_frozen():
    with pytest.raises(AttributeError):
        conv().stride = 2


def test_operators_survive_json_pickle_and_repr():
    names = {name: getattr(tvmops, name) for name in tvmops.__all__}
    for op in RANDOM:
        assert operator_from_dict(json.loads(json.dumps(op.to_dict()))) == op
        assert pickle.loads(pickle.dumps(op)) == op
        assert eval(repr(op), names | {"inf": math.inf}) == op


def test_the_tuning_form_keeps_the_geometry_and_is_final():
    for op in RANDOM:
        form = op.tuning_form()
        assert (form.input, form.output, form.tuning_form()) == (op.input, op.output, form)


def test_scales_and_clamps_share_a_tuning_form():
    quant = Quant(input_scale=0.1, input_zero_point=3, weight_scale=[0.5] * 6, qmax=90)
    assert conv(dtype="int8", quant=quant, activation="relu6").tuning_form() == conv(dtype="int8").tuning_form()
    assert conv(activation="gelu").tuning_form() != conv().tuning_form()


def test_resizing_recomputes_same_padding():
    op = conv(stride=2, padding="same").resized(3, 7, 10)
    assert (op.output_shape, op.pads) == ((3, 4, 5, 6), (1, 0, 1, 1))
