"""What the layout and fusion passes save, against ONNX Runtime."""

import numpy as np
import pytest

from tvmops import load_model
from tvmops.schedules.trimmed.space import without_idle_taps
from tvmops.testing.networks import NetworkTester


def pointwise(make, x, inputs, outputs):
    return make.Conv(x, make.weights(outputs, inputs, 1, 1), make.weights(outputs))


def test_a_split_and_a_concatenation_of_channels_are_views(make, agrees):
    x = pointwise(make, make.input(1, 8, 1, 1), 8, 64)
    x = make.Resize(x, "", "", [1, 64, 5, 6])
    first, second = (make.Slice(x, [start], [start + 32], [1]) for start in (0, 32))
    x = make.Concat(pointwise(make, first, 32, 16), pointwise(make, second, 32, 48), axis=1)
    assert agrees(load_model(make.save(pointwise(make, x, 64, 1)))) == ["pointwise", "resize", *["pointwise"] * 3]


def test_a_part_of_two_concatenations_is_copied_once(make, agrees):
    x = make.input(1, 1, 4, 5)
    a, b, c = (pointwise(make, x, 1, 16) for _ in range(3))
    outputs = [pointwise(make, make.Concat(*parts, axis=1), 32, 1) for parts in ((a, b), (c, a))]
    assert len(agrees(load_model(make.save(*outputs)))) == 6


@pytest.mark.parametrize("shape", [(1, 1, 5, 1), (2, 1, 1, 6), (1, 16, 5, 1), (2, 16, 1, 1), (6,)], ids=str)
def test_any_broadcast_fuses_into_a_convolution(make, agrees, shape):
    y = make.Conv(make.input(2, 1, 5, 6), make.weights(16, 1, 3, 3), pads=[1] * 4)
    y = make.Sub(make.weights(*shape), make.Relu(y))
    assert agrees(load_model(make.save(pointwise(make, y, 16, 1)))) == ["stem + subtract", "pointwise"]


def test_the_order_of_operands_does_not_choose_the_layout(make, agrees):
    x = make.input(1, 16, 5, 6)
    y = pointwise(make, make.Add(x, pointwise(make, x, 16, 16)), 16, 1)
    assert agrees(load_model(make.save(y))).count("transpose") == 1


def test_a_split_has_several_outputs(make, agrees):
    make.Split(make.input(2, 7, 3), np.array([2, 5]), axis=1)
    make.nodes[-1].output.append("rest")
    agrees(load_model(make.save(make.Relu("Split0"), "rest")))


def test_both_halves_of_a_split_are_written_into_the_concatenation(make, agrees):
    x = pointwise(make, make.input(1, 1, 5, 6), 1, 32)
    first, second = (make.Slice(x, [start], [start + 16], [1]) for start in (0, 16))
    y = make.Add(second, make.Conv(second, make.weights(16, 16, 3, 3), pads=[1] * 4))
    y = pointwise(make, make.Concat(first, second, y, axis=1), 48, 1)
    assert agrees(load_model(make.save(y))) == ["stem", "3x3 + add", "pointwise"]


def shuffled(make, x, channels):
    x = make.Transpose(make.Reshape(x, [2, 2, channels // 2, 5, 6]), perm=[0, 2, 1, 3, 4])
    return make.Reshape(x, [2, channels, 5, 6])


def shuffle_units(make, count):
    x = shuffled(make, pointwise(make, make.input(2, 1, 5, 6), 1, 44), 44)
    for _ in range(count):
        kept, changed = (make.Slice(x, [start], [start + 22], [1]) for start in (0, 22))
        x = shuffled(make, make.Concat(kept, make.Relu(pointwise(make, changed, 22, 22)), axis=1), 44)
    return x


def test_channel_shuffles_go_into_the_weights(make, agrees):
    x = shuffle_units(make, 3)
    y = make.Relu(make.Conv(x, make.weights(44, 1, 3, 3), make.weights(44), group=44, pads=[1] * 4))
    model = load_model(make.save(make.Add(pointwise(make, y, 44, 1), pointwise(make, x, 44, 1))))
    agrees(model)
    assert not any(node.op.moves_last_axis for node in model.nodes if node.kind == "transpose")
    NetworkTester(model).test()


def test_a_channel_shuffle_that_another_node_needs_stays(make, agrees):
    kinds = agrees(load_model(make.save(make.Tanh(shuffle_units(make, 2)))))
    assert "transpose" in kinds


def test_pixels_that_would_collide_in_the_cache_are_padded(make, agrees):
    x = pointwise(make, make.input(1, 1, 5, 6), 1, 512)
    y = make.Add(x, make.Conv(x, make.weights(512, 1, 3, 3), group=512, pads=[1] * 4))
    model = load_model(make.save(pointwise(make, y, 512, 1)))
    assert agrees(model) == ["stem", "depthwise + add", "pointwise"]
    assert model.nodes[1].op.input.channel_stride == 528


@pytest.mark.parametrize("groups", [1, 8])
@pytest.mark.parametrize(
    ("size", "window", "kernel"),
    [
        ((4, 4), {"dilations": [2, 2], "pads": [6] * 4}, (3, 3)),
        ((5, 9), {"dilations": [6, 6], "pads": [18] * 4}, (1, 3)),
        ((1, 2), {"pads": [3] * 4, "strides": [2, 2]}, (1, 2)),
        ((3, 3), {"dilations": [2, 1], "pads": [3, 0, 9, 6]}, (2, 3)),
        ((4, 4), {"pads": [3] * 4}, (7, 7)),
    ],
)
def test_taps_that_meet_only_padding_are_dropped(make, agrees, groups, size, window, kernel):
    y = make.Conv(make.input(2, 8, *size), make.weights(8, 8 // groups, 7, 7), make.weights(8), group=groups, **window)
    model = load_model(make.save(make.Relu(y)))
    agrees(model)
    assert [without_idle_taps(layer.op).kernel for layer in model.layers] == [kernel]
    NetworkTester(model).test()


def pixels_of_layers(model):
    return [(node.op.input.pixels, node.op.input.channels) for node in model.nodes if node.weights is not None]


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("parts", "layers"),
    [
        ("u", [(15, 32)]),
        ("xu", [(15, 32), (90, 5)]),
        ("uxux", [(15, 32), (15, 32), (90, 10)]),
        ("uu", [(15, 32), (15, 32)]),
    ],
)
def test_a_pointwise_layer_runs_before_a_resize(make, agrees, mode, parts, layers):
    def part(kind):
        if kind == "x":
            return make.input(2, 5, 6, 15)
        return make.Resize(make.input(2, 32, 3, 5), "", np.float32([1, 1, 2, 3]), mode=mode)

    x = make.Concat(*map(part, parts), axis=1) if len(parts) > 1 else part(parts)
    y = make.Conv(x, make.weights(12, sum(inputs for _, inputs in layers), 1, 1), make.weights(12))
    model = load_model(make.save(make.Mul(y, make.Sigmoid(y))))
    agrees(model)
    assert pixels_of_layers(model) == layers
    NetworkTester(model).test()


@pytest.mark.parametrize(
    ("pool", "is_shared", "pixels"),
    [
        ({"kernel_shape": [2, 2], "strides": [2, 2]}, False, 12),
        ({"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}, False, 12),
        ({"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "count_include_pad": 1}, False, 48),
        ({"kernel_shape": [2, 2], "strides": [2, 2]}, True, 48),
        (None, False, 1),
    ],
)
def test_a_pointwise_layer_runs_after_an_average(make, agrees, pool, is_shared, pixels):
    y = make.Conv(make.input(2, 40, 6, 8), make.weights(20, 40, 1, 1), make.weights(20))
    pooled = make.Relu(make.AveragePool(y, **pool) if pool else make.GlobalAveragePool(y))
    model = load_model(make.save(pooled, *[y] * is_shared))
    agrees(model)
    assert pixels_of_layers(model) == [(pixels, 40)]
    NetworkTester(model).test()
