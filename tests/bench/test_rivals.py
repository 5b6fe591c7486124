import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import tvmops
from tvmops import reference
from tvmops.bench.rivals import LIBRARIES, select
from tvmops.bench.rivals.base import Declined, Problem, transposed
from tvmops.bench.rivals.process import RivalProcess
from tvmops.testing.image_case import ImageCase
from tvmops.workloads.forms import in_dtype

AWKWARD = {"kernel": (3, 2), "stride": (2, 1), "dilation": (1, 2), "padding": (1, 0, 2, 3), "ceil_mode": True}
LAYERS = [
    tvmops.Conv2d((1, 9, 8, 16), out_channels=8, kernel=3, stride=2, padding="same", activation="relu6"),
    tvmops.Conv2d((2, 12, 10, 11), layout="NCHW", out_channels=6, groups=2, activation="relu", **AWKWARD),
    tvmops.DepthwiseConv2d((1, 7, 9, 8), kernel=3, multiplier=2, padding=1, input_channel_stride=11),
    tvmops.GlobalAvgPool((2, 7, 7, 24)),
]


def problem(op):
    case = ImageCase(op)
    weights = case.weights
    if weights is not None and not op.is_float:
        # Small enough that no pair of products saturates.
        centre = op.quant.weight_zero_point
        weights = ((weights.astype("int16") - centre) // 2 + centre).astype(weights.dtype)
    return Problem(op, op.input.view(case.input), weights, case.bias)


@pytest.fixture(scope="module", params=["xnnpack", "onnxruntime", "openvino", "ncnn"])
def rival(request):
    if not LIBRARIES[request.param].is_installed:
        pytest.skip(f"{request.param} is not installed")
    with RivalProcess(request.param) as process:
        yield process


def per_channel(op):
    op = in_dtype(op, "int8")
    scales = np.mean(op.quant.weight_scale) * np.linspace(0.5, 2, op.filters)
    return op.replace(quant=op.quant.replace(weight_scale=tuple(scales)))


def test_a_rival_computes_the_same_layers(rival):
    integers = [*(in_dtype(op, dtype) for dtype in ("int8", "uint8") for op in LAYERS), *map(per_channel, LAYERS[:3])]
    for op in LAYERS + integers * (rival.name != "ncnn"):
        given = problem(op)
        expected = transposed(reference.compute(*given), op.output.layout, "NHWC").astype("float32")
        tolerance = 1e-4 * np.abs(expected).max() if op.is_float else 1
        np.testing.assert_allclose(rival.ask("load", given, 1), expected, atol=tolerance, err_msg=str(op))
        assert rival.ask("kernel_seconds", rival.ask("time", 3)) > 0


def test_a_rival_declines_what_it_lacks(rival):
    for op in (
        in_dtype(LAYERS[0], "float16"),
        LAYERS[0].replace(activation="gelu"),
        tvmops.Im2Col((1, 4, 4, 4), kernel=3),
    ):
        with pytest.raises(Declined):
            rival.ask("load", problem(op), 1)


def test_a_rival_is_frozen_between_turns_and_a_crash_costs_one_layer():
    given = problem(tvmops.Im2Col((1, 4, 4, 4), kernel=3))
    with RivalProcess("memcpy") as process:
        process.ask("load", given, 1)
        pid = process._process.pid
        assert os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOWAIT).si_status == signal.SIGSTOP
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(Declined, match="crashed"):
            process.ask("time", 1)
        process.ask("load", given, 1)
        assert process.ask("time", 1) > 0


QUIET_RUN = """
import sys, numpy, tvmops
from tvmops.bench.rivals.base import Problem
from tvmops.bench.rivals.worker import Worker

def refuse_sockets(event, arguments):
    if event.startswith("socket."):
        print(event)
        raise PermissionError(event)

sys.addaudithook(refuse_sockets)
one = numpy.ones((1, 1, 1, 1), "float32")
for name in "onnxruntime", "openvino":
    Worker(name).load(Problem(tvmops.Conv2d(one.shape, out_channels=1, kernel=1), one, one, None), 1)
assert not sys.modules["openvino_telemetry"]
"""


def test_rivals_report_no_usage(tmp_path):
    if not (LIBRARIES["onnxruntime"].is_installed and LIBRARIES["openvino"].is_installed):
        pytest.skip("the rivals are not installed")
    # Both keep an identifier in the home folder when they report.
    environment = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    run = subprocess.run([sys.executable, "-c", QUIET_RUN], env=environment, capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (0, ""), run.stderr
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_names_are_checked(monkeypatch):
    with pytest.raises(tvmops.InputError, match="Did you mean 'xnnpack'"):
        select(["xnpack"])
    monkeypatch.setitem(LIBRARIES, "ncnn", LIBRARIES["ncnn"]._replace(packages=("absent_package",)))
    assert "ncnn" not in select(None)
    with pytest.raises(tvmops.ToolError, match="pip install"):
        select(["NCNN"])
