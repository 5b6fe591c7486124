import json
import tomllib
from pathlib import Path

import pytest

import tvmops
from tvmops import load_workload
from tvmops.workloads import NETWORKS

EXAMPLES = Path(__file__).parents[2] / "examples"
ENTRY = {"op": "Conv2d", "input_shape": [1, 8, 8, 4], "out_channels": 8, "kernel": 3}


@pytest.mark.parametrize(
    ("name", "distinct", "convolutions", "million_products"),
    [
        ("mobilenet_v2", 31, 53, 301),
        ("mobilenet_v3_large", 46, 64, 217),
        ("resnet18", 11, 20, 1814),
        ("resnet50", 23, 53, 4087),
        ("squeezenet1_1", 18, 26, 350),
        ("shufflenet_v1_g3", 19, 49, 137),
        ("assorted", 11, 11, 712),
    ],
)
def test_networks_have_their_known_size(name, distinct, convolutions, million_products):
    layers = load_workload(name)
    assert (len(layers), sum(layer.repeats for layer in layers)) == (distinct, convolutions)
    assert round(sum(layer.repeats * layer.op.flop for layer in layers) / 2e6) == million_products


@pytest.mark.parametrize("dtype", ["float16", "int8", "uint8", "int16"])
def test_every_network_in_another_dtype_and_layout(dtype):
    for plain, other in zip(
        load_workload(*NETWORKS), load_workload(*NETWORKS, dtype=dtype, layout="nchw"), strict=True
    ):
        assert (other.op.dtype, other.op.layout, other.op.flop) == (dtype, "NCHW", plain.op.flop)


def test_an_input_shape_flows_through_a_network():
    layers = load_workload("MobileNet-V2", input_shape=(2, 96, 160))
    assert [layers[index].op.input_shape for index in (0, -2, -1)] == [(2, 96, 160, 3), (2, 3, 5, 320), (2, 1, 1, 1280)]
    assert load_workload("resnet18", layout="NCHW", input_shape=(1, 1, 64, 32))[0].op.input_shape == (1, 1, 64, 32)


def test_an_input_shape_applies_to_each_operator_of_a_list():
    assert {layer.op.input[:3] for layer in load_workload(EXAMPLES / "operators.toml", input_shape=(2, 9, 5))} == {
        (2, 9, 5)
    }


def test_several_workloads_keep_their_names_apart():
    layers = load_workload(EXAMPLES / "demo.toml", "resnet18", EXAMPLES / "demo.toml")
    assert len({layer.name for layer in layers}) == len(layers) == 2 * len(load_workload(EXAMPLES / "demo.toml")) + 11


def test_json_and_toml_as_windows_saves_them(tmp_path):
    text = (EXAMPLES / "operators.toml").read_text()
    document = tomllib.loads(text)
    saved = {"a.TOML": text.replace('"int8"', '"INT8"'), "b.json": json.dumps(document, indent=1)}
    for name, content in (saved | {"c.json": json.dumps(document["layer"])}).items():
        (tmp_path / name).write_text(content, "utf-8-sig", newline="\r\n")
        assert load_workload(tmp_path / name) == load_workload(EXAMPLES / "operators.toml")


def test_a_files_own_quantization_is_kept(tmp_path):
    (tmp_path / "w.json").write_text(json.dumps(ENTRY | {"dtype": "int8", "quant": {"input_scale": 0.05}}))
    assert load_workload(tmp_path / "w.json", dtype="int8")[0].op.quant.input_scale == 0.05


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([ENTRY, ENTRY | {"name": "b", "strides": 2}], r"w.json, entry 2 \('b'\): .*Did you mean 'stride'"),
        ([ENTRY | {"repeat": 2}], "Did you mean 'repeats'"),
        ([ENTRY | {"repeats": 0}], "repeats is 0"),
        ([ENTRY | {"op": "conv"}], "Did you mean 'Conv2d'"),
        ([ENTRY | {"name": 7}], "name is 7"),
        ([ENTRY | {"name": "a"}] * 2, "also named 'a'"),
        ([ENTRY | {"input_shape": [1, 10**6, 10**6, 4]}], "the limit is"),
        ([ENTRY] * 10_001, "the limit is 10,000"),
        ([3], "entry 1: the entry is 3"),
        ({"layers": [ENTRY]}, "Did you mean 'layer'"),
        ([], "lists no operators"),
        (b'[{"op": "Conv2d",', "as UTF-8 JSON.*line 1"),
        (b'{"kernel": 1, "kernel": 3}', "'kernel' is given twice"),
        (b"\xff\xfe[\0", "as UTF-8 JSON"),
        (b"[" * 100_000, "as UTF-8 JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(tmp_path, content, message):
    (tmp_path / "w.json").write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with pytest.raises(tvmops.InputError, match=message):
        load_workload(tmp_path / "w.json")


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("mobilenetv2", {}, "Did you mean 'mobilenet_v2'"),
        ("missing.toml", {}, "missing.toml: No such file"),
        ("resnet18", {"dtype": "float64"}, "unknown dtype"),
        ("resnet18", {"input_shape": (224, 224)}, "input_shape is"),
        (EXAMPLES / "operators.toml", {"dtype": "int8", "input_shape": (0, 1, 1)}, "input_shape is"),
        (EXAMPLES / "operators.toml", {"dtype": "int8"}, "layer dilated: activation is 'hard_swish'"),
    ],
)
def test_bad_arguments(source, options, message):
    with pytest.raises(tvmops.InputError, match=message):
        load_workload(source, **options)
