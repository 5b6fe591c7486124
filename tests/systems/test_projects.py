"""An export inside a user's project: CMake, Python, one pool, TVM, a profiler and a limit on memory."""

import ctypes
import importlib.util
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import tvmops
from tvmops import InputError, reference
from tvmops.cli import main
from tvmops.graph.reference import run_graph
from tvmops.testing.networks import random_inputs

OP = tvmops.Conv2d((1, 20, 24, 8), out_channels=16, kernel=3, padding="same")
WEIGHTS = np.random.default_rng(0).standard_normal(OP.weight_shape).astype("float32")


def imported(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def macro(folder, name):
    return int(re.search(rf"#define NET_{name} (\d+)", (folder / "net.h").read_text())[1])


@pytest.fixture(scope="module")
def stripes(tmp_path_factory):
    path = tmp_path_factory.mktemp("stripes") / "stripes.onnx"
    assert not os.spawnl(
        os.P_WAIT, sys.executable, sys.executable, Path(__file__).parents[2] / "examples/make_model.py", path
    )
    return tvmops.load_model(path)


def test_cmake_and_python_give_the_same_bytes(example, tmp_path, run):
    if not shutil.which("cmake"):
        pytest.skip("needs cmake")
    assert main(["export", str(example.model.path), "--name", "net", "--cmake", "--python", "-o", f"{tmp_path}/a"]) == 0
    (tmp_path / "a").rename(moved := tmp_path / "moved here")
    lines = ["cmake_minimum_required(VERSION 3.10)", "project(app C)", *["find_package(net REQUIRED)"] * 2]
    for kind in "static", "shared":
        lines += [f'add_executable({kind} "{Path(__file__).with_name("client.c")}")']
        lines += [f"target_link_libraries({kind} PRIVATE net::{kind})"]
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={moved}")
    run("cmake", "--build", "build")
    example.x.tofile(tmp_path / "x")
    script = f"""if True:
        import sys; sys.modules["tvmops"] = None; sys.path.insert(0, "moved here")
        import net, numpy
        net.load(threads=2)(numpy.fromfile("x", "int8").reshape({example.x.shape})).tofile("y")"""
    for command in ["build/static"], ["build/shared"], [sys.executable, "-c", script]:
        (tmp_path / "y").unlink(missing_ok=True)
        run(*command)
        assert (tmp_path / "y").read_bytes() == example.y.tobytes()


def test_the_python_module_takes_operators_and_other_sizes(tmp_path):
    ops = {"own": OP, "given": OP}
    *_, path = tvmops.export(ops, tmp_path, name="ops", weights={"own": WEIGHTS}, resizable=True, python=True)
    module, x = imported(path), np.random.default_rng(1).standard_normal((2, 7, 18, 8)).astype("float32")[:, :, ::2]
    expected = reference.compute(OP.resized(2, 7, 9), x, WEIGHTS, None)
    for kernel in module.load("own"), module.load("given", threads=1, weights=WEIGHTS):
        np.testing.assert_allclose(kernel(x), expected, atol=1e-3)
    for call, message in (
        (lambda: module.load(), "the library has"),
        (lambda: module.load("given"), "it takes"),
        (lambda: module.load("given", weights=WEIGHTS[1:]), "weights is"),
        (lambda: kernel(x.astype("float64")), "must be float32"),
        (lambda: kernel(x[..., 1:]), "shapes are"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_the_python_module_chooses_among_a_models_shapes(stripes, tmp_path):
    larger = stripes.reshaped((3, *stripes.inputs[0].shape[1:]))
    *_, path = tvmops.export(stripes, tmp_path, name="net", other_shapes=[larger.inputs[0].shape], python=True)
    network = imported(path).load()
    for model in larger, stripes:
        np.testing.assert_allclose(network(*random_inputs(model)), *run_graph(model, random_inputs(model)), atol=1e-4)


SHARING = """
#include <dirent.h>
#include <string.h>
#include "first.h"
#include "second.h"

static float x[FIRST_INPUT_ELEMENTS], y[FIRST_OUTPUT_ELEMENTS], z[FIRST_OUTPUT_ELEMENTS];

static int threads(void) {
  int count = -2;
  for (DIR *folder = opendir("/proc/self/task"); readdir(folder);) count++;
  return count;
}

int main(void) {
  first *a;
  second *b;
  for (int index = 0; index < FIRST_INPUT_ELEMENTS; index++) x[index] = (float)(index % 7);
  if (second_create_on(&b, 3, NULL, NULL) != SECOND_BAD_ARGUMENT) return 1;
  if (second_create_on(&b, 3, first_run_tasks, NULL) || threads() != 1) return 2;
  if (second_run(b, x, z) || threads() < 2) return 2;
  if (first_create(&a, 3) || first_run(a, x, y) || threads() != 3 || memcmp(y, z, sizeof y) || !y[0]) return 3;
  first_destroy(a);
  memset(z, 0, sizeof z);
  return 4 * (second_run(b, x, z) || memcmp(y, z, sizeof y));
}
"""


@pytest.mark.parametrize("compiler", ["cc", "c++"])
def test_two_exports_share_one_pool(tmp_path, run, compiler):
    for name in "first", "second":
        tvmops.export(OP, tmp_path, name=name, weights=WEIGHTS, threads=3, check=False)
    (tmp_path / "main.c").write_text(SHARING)
    run(compiler, "-Wall", "-Werror", "main.c", "libfirst.a", "libsecond.a", "-pthread", "-o", "main")
    run("./main")


def test_a_whole_model_as_a_tvm_module(example, tmp_path):
    import tvm

    (path,) = tvmops.export(example.model, tmp_path, name="net", format="tvm")
    network, y = tvm.runtime.load_module(str(path))["net"], np.zeros_like(example.y)
    network(example.x, y)
    assert y.tobytes() == example.y.tobytes()
    with pytest.raises(ValueError, match="output must be a compact CPU tensor of int8"):
        network(example.x, y.astype("uint8"))


def test_a_build_for_profiling(stripes, tmp_path, run):
    _, path, _ = tvmops.export(stripes, tmp_path, name="net", profile=True)
    library, handle, count = ctypes.CDLL(str(path)), ctypes.c_void_p(), macro(tmp_path, "NODES")
    library.net_node_name.restype, (x,) = ctypes.c_char_p, random_inputs(stripes)
    y, times = np.zeros(stripes.outputs[0].shape, "float32"), (ctypes.c_int64 * count)()
    assert not library.net_create(ctypes.byref(handle), 1)
    assert not library.net_run(handle, *(ctypes.c_void_p(array.ctypes.data) for array in (x, y)))
    assert not library.net_node_times(handle, times)
    library.net_destroy(handle)
    np.testing.assert_allclose(y, *run_graph(stripes, [x]), atol=1e-4)
    assert count == len(stripes.nodes) and all(0 <= time < 1e10 for time in times) and sum(times) > 0
    symbols = run("nm", path).decode()
    for index, node in enumerate(stripes.nodes):
        assert library.net_node_name(index).decode() == f"{node.name} ({node.kind})"
        assert f" node{index}_{node.name}__" in symbols
    assert library.net_node_name(count) is None


@pytest.mark.slow
def test_a_limit_on_memory(example, tmp_path):
    def needed(limit):
        *_, path = tvmops.export(example.model, tmp_path, name="net", threads=2, max_memory=limit, python=True)
        sizes = (macro(tmp_path, f"{part}_BYTES") for part in ("PACKED", "ARENA", "SCRATCH", "SCRATCH"))
        return sum(sizes), path

    with pytest.raises(InputError, match="needs at least") as refusal:
        needed(1000)
    least = int(re.search(r"at least ([\d,]+)", str(refusal.value))[1].replace(",", ""))
    with pytest.raises(InputError, match=f"at least {least:,} bytes"):
        needed(least - 1)
    usual = needed(None)[0]
    assert least < usual == needed(usual)[0]
    assert least <= needed((least + usual) // 2)[0] <= (least + usual) // 2
    size, path = needed(least)
    assert size == least and imported(path).load()(example.x).tobytes() == example.y.tobytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_memory": 10**6}, "whole model"),
        ({"profile": True}, "whole model"),
        ({"python": True, "name": "numpy"}, "cannot be named"),
        ({"cmake": True, "format": "tvm"}, "format 'c'"),
    ],
)
def test_options_that_do_not_apply(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        tvmops.export(OP, tmp_path, **options)
