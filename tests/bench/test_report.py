import json
import re

import numpy as np
import pytest

import tvmops
from tvmops.bench.layer_rivals import _errors
from tvmops.bench.results import LayerResult, Report, RivalTime, Roof
from tvmops.bench.tables import layer_table

POINTWISE = tvmops.Conv2d((1, 10, 10, 50), out_channels=100, kernel=1)
DEPTHWISE = tvmops.DepthwiseConv2d((1, 10, 10, 50), kernel=3, dtype="int8")


def result(op, declined=None, **rivals):
    config, roof = tvmops.Config("direct"), Roof(2e9, 1e12)
    return LayerResult("layer", op, 1, config, "default", 1e-3, rivals, declined or {}, roof, [1, 0.9, 0.8])


@pytest.fixture
def report():
    layers = [
        result(POINTWISE, xnnpack=RivalTime(8e-3), ncnn=RivalTime(2e-3)),
        result(POINTWISE, xnnpack=RivalTime(2e-3), ncnn=RivalTime(0.5e-3)),
        result(DEPTHWISE, {"ncnn": "<b>float32</b> only"}, xnnpack=RivalTime(3e-3, 0.35, 52)),
    ]
    return Report("<script>alert(1)</script> $x", "znver3", 2, layers)


def test_geometric_means_by_kind_show_losses(report):
    summary = report.summaries()["float32 pointwise"]
    assert summary.speedups == pytest.approx({"xnnpack": 4, "ncnn": 1, "fastest": 1})
    assert (summary.layers, summary.worst, summary.losses) == (2, 0.5, 1)
    assert summary.roofline_share == pytest.approx(0.5)
    assert json.loads(json.dumps(report.to_dict()))["summary"]["all"]["layers"] == 3
    assert [cell.text for cell in layer_table(report).rows[1] if cell.is_loss] == ["0.50×"] * 2


def test_an_inexact_rival_is_marked(report):
    assert _errors(np.int8([1, 2, 127, -128]), np.int8([1, 3, -128, -128])) == (0.25, 255)
    assert "xnnpack is not exact on 1 of 3 layers: up to 35.0% of outputs are wrong, by up to 52" in report.notes()[0]
    assert "*3.00×" in [cell.text for cell in layer_table(report).rows[2]]


def test_the_page_is_self_contained_and_escaped(report):
    pytest.importorskip("matplotlib")
    from tvmops.bench.page import render_page

    page = render_page(report)
    assert page.count("<svg") == 3
    assert "&lt;script&gt;" in page and "<script" not in page and "<b>" not in page
    assert not re.search(r"""(src|href)=["'](?!#)|url\((?!#)""", page)
