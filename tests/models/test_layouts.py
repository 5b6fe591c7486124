"""What the layout and fusion passes save, against ONNX Runtime."""

import numpy as np
import pytest

from tvmops import load_model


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
