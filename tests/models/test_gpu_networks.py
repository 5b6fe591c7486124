"""Whole models on OpenCL, and on CUDA behind the mock driver."""

import ctypes
import gc
import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.gpus import OnMockGpu, run_offline
from support.tflite_models import Maker

import tvmops
from tvmops import Config, InputError, load_model, schedules
from tvmops.bench.bundles.collect import collect
from tvmops.bench.bundles.write import BundleWriter
from tvmops.bench.rivals.torch_layers import with_layers_gathered
from tvmops.cli import main
from tvmops.fuzz.drawing import random_recipe
from tvmops.fuzz.trials import Verdict, trial
from tvmops.graph.reference import run_graph
from tvmops.library.compiler import choose_configs, compile_plans, model_request
from tvmops.runtime.devices import open_device
from tvmops.runtime.loaded import load_network
from tvmops.targets import get_target
from tvmops.testing.networks import NetworkTester, random_inputs
from tvmops.toolchain import nvrtc


@pytest.fixture
def chain(make):
    """Three layers with the same code, and so two tensors in the arena."""
    x = make.input("batch", 24)
    for _ in range(3):
        x = make.Relu(make.Gemm(x, make.weights(24, 24), make.weights(24), transB=1))
    return load_model(make.save(x))


@pytest.fixture
def misaligned(make):
    """A layer writes at 68 bytes into a concatenation, where another reads it."""
    x = make.input(5, 16)
    first, second = (make.Gemm(x, make.weights(width, 16), transB=1) for width in (17, 32))
    third = make.Add(make.Gemm(second, make.weights(32, 32), transB=1), second)
    model = load_model(
        make.save(make.Softmax(make.Concat(first, second, third, make.Slice(x, [1], [16], [1]), axis=1)))
    )
    assert any(node.op.is_tuned_in_models and node.inputs[0].view.offset == 17 for node in model.nodes)
    return model


def assert_right(model, x, y):
    np.testing.assert_allclose(y, run_graph(model, [x])[0], rtol=1e-4, atol=1e-6)


def counter(driver, name):
    return ctypes.c_int.in_dll(driver, f"mock_{name}").value


@pytest.mark.slow
def test_views_need_no_alignment(api, misaligned):
    (x,) = random_inputs(misaligned)
    assert_right(misaligned, x, tvmops.build(misaligned, target=api)(x))


@pytest.mark.parametrize("dtype", ["int8", "uint16"])
def test_narrow_integers_wrap_and_are_not_taken_for_halves(api, make, dtype):
    a, b = (make.input(61, dtype=dtype) for _ in range(2))
    result = make.Mod(make.Div(make.Mul(a, b), b), make.Max(make.Add(a, b), b))
    model = load_model(make.save(make.Cast(result, to=onnx.TensorProto.FLOAT)))
    inputs = random_inputs(model)
    np.testing.assert_array_equal(tvmops.build(model, target=api)(*inputs), *run_graph(model, inputs))


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("lead", [1, 2, 6])
def test_asynchronous_copies_take_an_input_that_starts_anywhere(mock_cuda, make, monkeypatch, precision, lead):
    def with_stages(op, target, threads, default_config=schedules.default_config):
        staged = (Config(s.algorithm, **k) for s in schedules._spaces(op, target).values() for k in s if "stages" in k)
        return next(staged, None) or default_config(op, target, threads)

    def convolved(x, inputs, outputs):
        return make.Conv(x, make.weights(outputs, inputs, 3, 3), make.weights(outputs), pads=[1] * 4)

    wide = convolved(make.input(1, 3, 6, 7), 3, 40)
    model = load_model(make.save(convolved(make.Slice(wide, [lead], [lead + 32], [1]), 32, 16)), precision=precision)
    monkeypatch.setattr(schedules, "default_config", with_stages)
    choices = choose_configs(model, get_target("cuda:sm_86"), 1, None, "Mock GPU")
    staged = [node for node, choice in zip(model.nodes, choices, strict=True) if "stages" in dict(choice.config.knobs)]
    assert lead in [node.inputs[0].view.offset for node in staged]
    with open_device(None, "cuda") as device:
        NetworkTester(model).test("cuda", device)


def test_hopper_tensor_cores_take_epilogues_and_write_into_concatenations(mock_cuda, make, monkeypatch):
    monkeypatch.setenv("MOCK_CUDA_SM", "90")

    def convolved(x, inputs, outputs):
        return make.Conv(x, make.weights(outputs, inputs, 3, 3), make.weights(outputs), pads=[1] * 4)

    x = make.Relu(convolved(make.input(1, 3, 6, 7), 3, 64))
    residual, gated = make.Add(convolved(x, 64, 64), x), make.Mul(convolved(x, 64, 70), make.weights(1, 1, 6, 7))
    model = load_model(make.save(convolved(make.Concat(gated, residual, axis=1), 134, 8)), precision="float16")
    monkeypatch.setattr(schedules, "default_config", _with_warpgroups)
    choices = choose_configs(model, get_target("cuda:sm_90"), 1, None, "Mock GPU")
    fused = [choice.config.algorithm for node, choice in zip(model.nodes, choices, strict=True) if node.epilogue]
    assert fused == ["warpgroup"] * 2
    with open_device(None, "cuda") as device:
        NetworkTester(model).test("cuda", device)


def _with_warpgroups(op, target, threads, default_config=schedules.default_config):
    """Such small layers might not get them by default."""
    space = schedules._spaces(op, target).get("warpgroup")
    return tvmops.Config("warpgroup", **space.best_guess(threads)) if space else default_config(op, target, threads)


def test_a_run_is_one_graph_whatever_its_buffers(mock_cuda, chain):
    gc.collect()
    live, modules = counter(mock_cuda, "live_objects"), counter(mock_cuda, "modules")
    network = tvmops.build(chain, target="cuda")
    assert counter(mock_cuda, "modules") == modules + 1
    pairs = [(OnMockGpu(*random_inputs(chain, seed)), OnMockGpu(np.zeros((1, 24), "float32"))) for seed in range(11)]
    for used, recordings in (pairs[:3] * 3, 3), (pairs, 8), (pairs[:1], 1):
        before = counter(mock_cuda, "submissions"), counter(mock_cuda, "recordings")
        for x, y in used:
            y.array[...] = np.nan
            network(x, out=y, queue=0x5000)
            assert_right(chain, x.array, y.array)
        assert counter(mock_cuda, "submissions") == before[0] + len(used)
        assert counter(mock_cuda, "recordings") == before[1] + recordings
    del network
    gc.collect()
    assert counter(mock_cuda, "live_objects") == live


def test_a_run_joins_the_graph_that_its_stream_is_recording(mock_cuda, chain):
    network, y = tvmops.build(chain, target="cuda"), OnMockGpu(np.zeros((1, 24), "float32"))
    x, (context, stream, graph, replay) = OnMockGpu(*random_inputs(chain)), (ctypes.c_void_p(n) for n in (0, 80, 0, 0))
    assert not mock_cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) + mock_cuda.cuCtxPushCurrent_v2(context)
    try:
        assert not mock_cuda.cuStreamBeginCapture_v2(stream, 0)
        network(x, out=y, queue=stream.value)
        assert not mock_cuda.cuStreamEndCapture(stream, ctypes.byref(graph)) and not y.array.any()
        assert not mock_cuda.cuGraphInstantiateWithFlags(ctypes.byref(replay), graph, 0)
        x.array *= 2
        assert not mock_cuda.cuGraphLaunch(replay, stream)
        assert_right(chain, x.array, y.array)
    finally:
        mock_cuda.cuCtxPopCurrent_v2(ctypes.byref(context))


def test_runs_on_other_queues_wait_for_the_arena(opencl, chain):
    cl, arrays = pytest.importorskip("pyopencl"), pytest.importorskip("pyopencl.array")
    context, network = cl.create_some_context(interactive=False), tvmops.build(chain, target="opencl")
    unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    queues = cl.CommandQueue(context), cl.CommandQueue(context, properties=unordered)
    inputs = [arrays.to_device(queue, *random_inputs(chain, seed)) for seed, queue in enumerate(queues)]
    network(inputs[1]).get()
    cl.enqueue_barrier(queues[0], wait_for=[gate := cl.UserEvent(context)])
    try:
        outputs = [network({"input0": x}) for x in inputs]
        queues[1].flush()
        tvmops.build(chain, target="opencl")(*random_inputs(chain))  # time in which the second could have run
        assert outputs[1].events[-1].command_execution_status != cl.command_execution_status.COMPLETE
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    for x, y in zip(inputs, outputs, strict=True):
        assert_right(chain, x.get(), y.get())
    with pytest.raises(InputError, match="must be float32"):
        network(arrays.zeros(queues[0], (1, 24), "int32"))


def client_of(model, folder, target, *flags, **options):
    """Gives a function that runs it and checks its output."""
    tvmops.export(model, folder, name="net", target=target, **options)
    source, types = Path(__file__).with_name("gpu_client.c"), ["-DELEMENT=float", "-DRESULT=float"]
    subprocess.run(["cc", "-Wall", "-Werror", *types, source, "-I.", "libnet.a", *flags], cwd=folder, check=True)
    last = model.reshaped(options["other_shapes"][-1]) if "other_shapes" in options else model
    (x,) = random_inputs(last)

    def run(*arguments, **environment):
        command = [folder / "a.out", *arguments]
        done = subprocess.run(command, input=x.tobytes(), capture_output=True, env=os.environ | environment)
        if done.returncode:
            raise tvmops.DeviceError(done.stderr.decode())
        assert_right(last, x, np.frombuffer(done.stdout, "float32").reshape(last.outputs[0].shape))

    return run


def test_a_c_program_chooses_a_shape_and_passes_its_own_memory(api, chain, mock_driver, tmp_path):
    flags = ["-DCUDA", mock_driver] if api == "cuda" else ["-lOpenCL"]
    client_of(chain, tmp_path, api, *flags, other_shapes=[(3, 24)])()


def test_opencl_programs_are_kept_between_starts(opencl, chain, tmp_path):
    run, cache = client_of(chain, tmp_path, "opencl", "-lOpenCL", check=False), tmp_path / "programs"

    def is_rewritten():
        before = file.stat()
        run(cache)
        return (before.st_ino, before.st_mtime_ns) != (file.stat().st_ino, file.stat().st_mtime_ns)

    run(cache)
    (file,) = cache.iterdir()
    whole = file.read_bytes()
    assert not is_rewritten()
    for damaged in b"", whole[:-9], whole[:99] + bytes([whole[99] ^ 1]) + whole[100:]:
        file.write_bytes(damaged)
        assert is_rewritten()
    assert not is_rewritten() and list(cache.iterdir()) == [file]
    run(file / "not a folder")


def test_too_large_a_work_group_is_explained(opencl, chain, tmp_path):
    run = client_of(chain, tmp_path, "opencl:gpu", "-lOpenCL", check=False)
    with pytest.raises(tvmops.DeviceError, match=r"needs a work-group of \d+, but the driver allows it 2\. Tune"):
        run(POCL_MAX_WORK_GROUP_SIZE="2")


@pytest.mark.slow
def test_bench_times_a_model_and_its_nodes(api, chain, tmp_path, capsys):
    command = ["bench", str(chain.path), "--target", api, "--time", "0.01", "--json", str(tmp_path / "times.json")]
    assert main([*command, "--against", "none"]) == 0
    (ours,) = json.loads((tmp_path / "times.json").read_text())["runtimes"]
    assert ours["seconds"] > 0 and ours["difference"] < 1e-5 and ours["memory_bytes"] > 3 * 24 * 24 * 4
    assert main([*command, "--profile", "--no-roofline"]) == 0
    nodes = json.loads((tmp_path / "times.json").read_text())["nodes"]
    assert len(nodes) == 3 and sum(node["seconds"] for node in nodes) > 0
    assert main([*command, "--against", "onnxruntime"]) == 2
    assert "only rival on a GPU" in capsys.readouterr().err


@pytest.mark.slow
def test_a_bundle_checks_and_times_a_model_with_one_copy_of_its_weights(opencl, chain, tmp_path):
    with BundleWriter(opencl.target) as bundle:
        bundle.validate_model(chain)
        bundle.bench_model(load_model(chain.path, precision="float16"), "in halves")
        with zipfile.ZipFile(bundle.write(tmp_path / "model.pyz")) as archive:
            files = list(map(archive.read, archive.namelist()))
    weights = chain.nodes[0].weights
    assert [sum(file.count(x.tobytes()) for file in files) for x in (weights, weights.astype("float16"))] == [1, 0]
    done = run_offline(tmp_path / "model.pyz")
    assert done.returncode == 0, done.stdout + done.stderr
    found = collect(tmp_path / "model.results.json")
    (timed,) = found.models
    assert (found.passed, timed.name, len(timed.nodes)) == (2, "in halves", 5)
    assert 0 < timed.contenders[0][-1] < 1e-2


def test_a_bundle_finds_a_wrong_node(opencl, make, swapped_operands, tmp_path):
    x, y, z = (make.input(3, 4) for _ in range(3))
    path, bundle = make.save(make.Mul(make.Sub(x, y), z)), tmp_path / "model.pyz"
    assert main(["bench", str(path), "--target", "opencl", "--bundle", str(bundle)]) == 0
    assert run_offline(bundle).returncode == 1
    found = collect(tmp_path / "model.results.json")
    assert not found.models and "compiled layer 'Sub0' to 'Mul1'" in found.failures[0][1]


def test_the_rival_gets_folded_weights_and_fused_residuals(make):
    x = make.input(1, 4, 5, 5)
    statistics = [make.weights(4), make.weights(4), make.weights(4), make.weights(4) ** 2]
    y = make.BatchNormalization(make.Conv(x, make.weights(4, 4, 3, 3), pads=[1] * 4), *statistics)
    model = load_model(make.save(make.Relu(make.Add(x, y))))
    (layer,) = (node for node in with_layers_gathered(model.unfused).nodes if node.op.kind != "transpose")
    assert (len(layer.inputs), layer.op.activation.name) == (2, "relu")
    np.testing.assert_array_equal(layer.weights, next(node.weights for node in model.nodes if node.op.parameters))


def quantized(folder):
    maker = Maker(folder, "int8")
    return maker.load(maker.softmax(maker.logits(), 1, 10))


@pytest.mark.slow
@pytest.mark.parametrize("driver", ["opencl", "rusticl", "mock_cuda"])
def test_classifiers_validate(driver, make, tmp_path, request):
    request.getfixturevalue(driver)
    floats, target = make.classifier(), "cuda" if driver == "mock_cuda" else "opencl"
    for options in [floats, "--precision", "float16"], [quantized(tmp_path).path]:
        assert main(["validate", *map(str, options), "--target", target]) == 0


@pytest.mark.slow
@pytest.mark.parametrize(("driver", "first"), [("opencl", 0), ("rusticl", 5), ("mock_cuda", 10)])
def test_random_graphs(driver, first, request):
    request.getfixturevalue(driver)
    for number in range(first, first + 5):
        assert trial(random_recipe(3, number), "cuda" if driver == "mock_cuda" else "opencl") == Verdict(), number


@pytest.mark.slow
def test_a_model_is_tuned(opencl, chain, tmp_path):
    assert main(["tune", str(chain.path), "--target", "opencl", "--budget", "15s", "--log", str(tmp_path / "log")]) == 0
    network, (x,) = tvmops.build(chain, target="opencl", log=tmp_path / "log"), random_inputs(chain)
    assert {choice.source for choice in network.configs} == {str(tmp_path / "log")}
    assert_right(chain, x, network(x))


@pytest.mark.slow
def test_oclgrind_finds_nothing_in_a_network(oclgrind_log, make):
    model = load_model(make.classifier(6))
    (x,) = random_inputs(model)
    with open_device(None, "opencl:mali") as gpu, load_network(model, gpu, gpu.resolve("opencl:mali"), 1) as network:
        assert_right(model, x, *network.run([x]))
    assert not oclgrind_log.read_text()


@pytest.mark.slow
def test_another_drivers_programs_are_not_taken(opencl, chain, tmp_path, request):
    run = client_of(chain, tmp_path, "opencl", "-lOpenCL", check=False)
    run(cache := tmp_path / "programs")
    (first,) = cache.iterdir()
    request.getfixturevalue("rusticl")
    run(cache)
    (second,) = set(cache.iterdir()) - {first}
    shutil.copy(first, second)
    run(cache)
    assert second.read_bytes() != first.read_bytes()
    run(cache)


@pytest.mark.slow
@pytest.mark.parametrize("sm", [75, 87, 90])
def test_networks_compile_without_spills(sm, make, tmp_path, monkeypatch):
    def compile_cubin(source, sm, compile=nvrtc.compile_cubin):
        cubins.append(compile(source, sm))
        return cubins[-1]

    cubins = []
    monkeypatch.setattr(nvrtc, "compile_cubin", compile_cubin)
    monkeypatch.setattr("tvmops.toolchain.forkserver.is_worker", True)
    monkeypatch.setenv("TVMOPS_CACHE_DIR", str(tmp_path / "cache"))
    models = load_model(make.classifier(56)), quantized(tmp_path)
    compile_plans([model_request(model, get_target(f"cuda:sm_{sm}"), 1, None, None) for model in models])
    assert len(cubins) > 15 and all(" 0 bytes spill stores" in cubin.log for cubin in cubins)
