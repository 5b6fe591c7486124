"""ONNX's own node tests must each be right as compiled code, or else be refused as unsupported."""

import pytest
from support.node_tests import outcomes


@pytest.mark.slow
def test_most_pass_and_none_is_wrong(tmp_path):
    # An expanded case repeats another, with the nodes of its function written out.
    found = outcomes(tmp_path, lambda name: "_expanded" not in name)
    assert {name: outcome for name, outcome in found.items() if outcome.startswith("wrong")} == {}
    assert list(found.values()).count("passed") >= 600
