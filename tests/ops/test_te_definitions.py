"""The public TE definitions, compiled by stock TVM, and testers on a user's own kernel."""

import numpy as np
import pytest
import tvm
from support.stock import stock_kernel
from tvm import te, tirx

import tvmops
from tvmops import CheckError, Conv2d, InputError, reference, testing
from tvmops.ops import TypedOperator
from tvmops.ops.base import operator

CONV = Conv2d((1, 9, 8, 3), out_channels=5, kernel=3, stride=2, padding="same")


@pytest.mark.parametrize("seed", range(24))
def test_stock_tvm_passes_the_testers(seed):
    testing.tester_for(testing.random_operator(np.random.default_rng(seed)), seed=seed).test(kernel=stock_kernel)


@pytest.mark.parametrize("seed", range(12))
def test_the_generic_schedule_passes_the_testers(seed):
    op = testing.random_operator(np.random.default_rng(100 + seed))
    config = next(config for config in tvmops.configs(op) if config.algorithm == "generic")
    testing.tester_for(op, seed=seed).test(config=config, threads=2)


def test_sizes_may_be_symbols_and_the_bias_left_out():
    sizes = [tirx.Var(name, "int32") for name in "nhw"]
    x, weights = te.placeholder((*sizes, 3)), te.placeholder(CONV.weight_shape)
    function = tvm.compile(te.create_prim_func([x, weights, tvmops.define(CONV, x, weights)]), target="llvm")
    rng = np.random.default_rng(0)
    for shape in (2, 5, 12, 3), (1, 1, 1, 3):
        op = CONV.replace(input_shape=shape)
        arrays = [rng.standard_normal(extents, "float32") for extents in (shape, op.weight_shape)]
        function(*map(tvm.runtime.tensor, arrays), y := tvm.runtime.empty(op.output_shape))
        np.testing.assert_allclose(y.numpy(), reference.compute(op, *arrays), atol=1e-5)


def test_a_wrong_tensor_is_named():
    x = te.placeholder(CONV.input_shape)
    with pytest.raises(InputError, match=r"weights is float16 .* float32 te.Tensor of shape \(5, 3, 3, 3\)"):
        tvmops.define(CONV, x, te.placeholder(CONV.weight_shape, "float16"))
    with pytest.raises(InputError, match="x is ndarray"):
        tvmops.define(CONV, np.zeros(CONV.input_shape), te.placeholder(CONV.weight_shape))


@operator
class Undefined(TypedOperator):
    pass


def test_an_operator_without_a_definition_or_reference_raises():
    with pytest.raises(InputError, match="Undefined has no TE definition"):
        tvmops.prim_func(Undefined((3,)))
    with pytest.raises(InputError, match="Undefined has no reference"):
        reference.compute(Undefined((3,)), np.zeros(3, "float32"))


def test_a_users_kernel_with_a_dropped_tap_fails():
    def faulty(op, x, weights, bias):
        return reference.compute(op, x, np.concatenate([weights[:, :2], 0 * weights[:, 2:]], 1), bias)

    with pytest.raises(CheckError, match="outputs are wrong"):
        testing.tester_for(CONV).test(kernel=faulty)
    testers = [testing.tester_for(CONV), testing.tester_for(CONV, next_shapes=[(2, 3, 4)])]
    assert len(testing.validate(testers, kernel=faulty)) == 2
    assert not testing.validate(testers, kernel=reference.compute)


def test_a_users_kernel_must_give_the_outputs_shape():
    with pytest.raises(CheckError, match=r"must give float32 \(1, 5, 4, 5\)"):
        testing.tester_for(CONV).test(kernel=lambda op, x, weights, bias: x)
    with pytest.raises(InputError, match="threads applies to tvmops's own kernels"):
        testing.tester_for(CONV).test(kernel=reference.compute, threads=2)
