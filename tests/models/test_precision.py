"""Float models in float16 precision."""

import numpy as np
import pytest

import tvmops
from tvmops import InputError, load_model
from tvmops.cli import main
from tvmops.testing.networks import NetworkTester, random_inputs


@pytest.mark.parametrize("machine", [[], ["--target", "cortex-a76", "--device", "qemu"]])
@pytest.mark.slow
def test_validate_reports_the_error_against_float32(make, machine, capsys):
    assert main(["validate", str(make.classifier()), "--precision", "float16", *machine]) == 0
    assert "the price of float16" in capsys.readouterr().out


def test_ports_and_statistics_stay_float32(make):
    """The squares of these values are far past float16's range."""
    x = make.input(1, 16, 1, 1)
    y = make.Conv(x, 2000 * make.weights(24, 16, 1, 1))
    scaled = make.Div(y, make.Sqrt(make.ReduceMean(make.Mul(y, y), [1])))
    direct = make.ConvTranspose(make.Conv(x, make.weights(8, 16, 1, 1)), make.weights(8, 1, 2, 2), strides=[2, 2])
    path = make.save(scaled, direct)
    single, half = load_model(path), load_model(path, precision="float16")
    assert not single.sums_in_halves and {layer.op.accumulate for layer in half.layers} == {"float16"}
    inputs = random_inputs(single)
    for found, wanted in zip(tvmops.build(half)(*inputs), tvmops.build(single)(*inputs), strict=True):
        assert found.dtype == "float32"
        np.testing.assert_allclose(found, wanted, atol=3e-3 * np.abs(wanted).max())
    NetworkTester(half).test()


def test_weights_past_its_range_are_refused(make):
    path = make.save(make.Conv(make.input(1, 4, 4, 4), np.full((4, 4, 1, 1), 1e5, "float32"), name="large"))
    with pytest.raises(InputError, match="node 'large' has values past float16's largest"):
        load_model(path, precision="float16")
