"""A model's tuning ends inside the network."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import tvmops
from tvmops.records import Log
from tvmops.tuning import close_calls
from tvmops.tuning.search import Search
from tvmops.tuning.site import open_site


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "stripes.onnx"
    subprocess.run([sys.executable, Path(__file__).parents[2] / "examples/make_model.py", path], check=True)
    return tvmops.load_model(path)


@pytest.mark.parametrize(("share_in_network", "changes"), [(0.9, 1), (0.99, 0), (1.2, 0)])
def test_a_runner_up_wins_by_leading_in_the_network(model, monkeypatch, share_in_network, changes):
    def node_seconds(plans, site, seconds, measure=close_calls.node_seconds):
        assert (measure(plans, site, 0) > 0).all()
        return np.array([[share_in_network if node.config == close else 1 for node in plan.nodes] for plan in plans])

    monkeypatch.setattr(close_calls, "node_seconds", node_seconds)
    with open_site(None, "native", 1) as site:
        searches = {op: Search(op, site.target, 1) for op in (layer.op.tuning_form() for layer in model.layers)}
        search = max(searches.values(), key=lambda search: search.op.flop)
        default, close, far = search.configs[:3]
        search.relative, search.default_seconds, search.has_final = {default: 1, close: 1.04, far: 1.3}, 1e-3, True
        records = list(close_calls.settle(model, searches, site, time.monotonic()))
    assert [(record.kind, record.op, record.config) for record in records] == [("winner", search.op, close)] * changes


@pytest.mark.slow
def test_a_model_is_tuned_like_its_layers(model, tmp_path):
    assert close_calls.seconds_reserved(model, 25) and not close_calls.seconds_reserved(model, 5)
    results = tvmops.tune(model, budget=25, threads=1, log=tmp_path / "log", progress=False)
    assert [tuned.op for tuned in results] == [layer.op for layer in model.layers]
    winners = {record.op: record.config for record in Log(tmp_path / "log").records() if record.kind == "winner"}
    assert winners and all(winners[tuned.op.tuning_form()] == tuned.config for tuned in results if tuned.seconds)
