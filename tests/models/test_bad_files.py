"""A model file is data from anywhere."""

import numpy as np
import onnx
import pytest

from tvmops import InputError, load_model


@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
@pytest.mark.parametrize(
    "content", [b"", b"version https://git-lfs.github.com/spec/v1\n", b"\x08\0\0\0TFL3" + b"\xff" * 99]
)
def test_foreign_files(suffix, content, tmp_path):
    (path := tmp_path / f"model{suffix}").write_bytes(content)
    with pytest.raises(InputError, match="is truncated, damaged or not a"):
        load_model(path)


def test_missing_files_and_other_suffixes(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        load_model(tmp_path / "missing.onnx")
    with pytest.raises(InputError, match=r"\.onnx or \.tflite"):
        load_model(tmp_path / "model.pt")


def test_damaged_onnx_files_are_refused_or_read(make, survives_damage):
    survives_damage(make.classifier())


@pytest.mark.parametrize("location", ["../outside.bin", "{folder}/outside.bin", "link.bin", "."])
def test_external_data_stays_in_the_models_folder(location, make, tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "outside.bin").write_bytes(bytes(16))
    (tmp_path / "inner/link.bin").symlink_to(tmp_path / "outside.bin")
    model = onnx.load(make.save(make.Add(make.input(4), make.weights(4))))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location.format(folder=tmp_path))
    model.graph.initializer[0].ClearField("raw_data")
    (tmp_path / "inner/model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="must be a file in"):
        load_model(tmp_path / "inner/model.onnx")


@pytest.mark.parametrize(
    "huge",
    [
        lambda make: make.ConstantOfShape([10**6, 10**6]),
        lambda make: make.Expand(np.float32([1]), [10**6, 10**6]),
        lambda make: make.Mul(np.ones((10**5, 1), "float32"), np.ones(10**5, "float32")),
        lambda make: make.input(10**6, 10**6),
        lambda make: make.Pad(make.input(1), [0, 2**31 - 2]),
    ],
)
def test_sizes_past_the_limits_are_refused_before_memory_is_taken(huge, make):
    with pytest.raises(InputError, match="limit"):
        load_model(make.save(make.Add(make.input(1), huge(make)))).check_supported()


def test_forms_that_tvmops_lacks_are_named_with_the_reason(make):
    x, integers = make.input(1, 2, 4, 4), make.input(4, dtype="int8")
    outputs = make.Conv(x, x), make.Resize(x, "", "", [1, 2, 8, 8], mode="cubic"), make.Sum(integers, integers)
    assert load_model(make.save(*outputs)).unsupported == [
        "node 'Conv0' (Conv): weights that the model computes; only constant ones",
        "node 'Resize1' (Resize): the mode cubic",
        "node 'Sum2' (Sum): integer inputs that the model computes",
    ]
