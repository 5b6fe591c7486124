"""CUDA without a GPU: the real compiler's verdict on each schedule, and its results on the CPU."""

import random
import re
from functools import partial

import pytest

from tvmops import CheckError, Conv2d, DepthwiseConv2d, GlobalAvgPool, Im2Col, Quant, schedules, testing
from tvmops.backends import source_text
from tvmops.runtime.devices import open_device
from tvmops.schedules.gpu.stage import GpuStage
from tvmops.targets import get_target
from tvmops.toolchain.nvrtc import compile_cubin

_DENSE = Conv2d((8, 28, 28, 128), out_channels=128, kernel=3, padding=1, activation="relu")
LAYERS = {
    **{dtype: _DENSE.replace(dtype=dtype) for dtype in ("float32", "float16", "int8")},
    "deep": _DENSE.replace(input_shape=(1, 7, 7, 512), dtype="float16"),
    "depthwise": DepthwiseConv2d((8, 56, 56, 144), kernel=3, padding=1),
    "pooling": GlobalAvgPool((8, 7, 7, 1280)),
    "im2col": Im2Col((1, 56, 56, 64), kernel=3, padding=1),
}


@pytest.mark.slow
@pytest.mark.parametrize("sm", [75, 90])
@pytest.mark.parametrize("op", LAYERS.values(), ids=LAYERS)
def test_each_schedule_compiles_without_spills(op, sm, by_algorithm):
    pytest.importorskip("nvidia.cuda_nvrtc")
    target = get_target(f"cuda:sm_{sm}")
    for options in by_algorithm(op, target):
        launches = {config: schedules.space_of(op, target, config).grid(dict(config.knobs)) for config in options}
        for config in {options[0], max(options, key=lambda config: launches[config].registers)}:
            source = source_text(op, target, config, "gpu")
            cubin = compile_cubin(source, sm)
            assert cubin.code.startswith(b"\x7fELF")
            assert " 0 bytes stack frame, 0 bytes spill stores" in cubin.log, config
            body = source.partition('extern "C"')[2]
            assert ("add_dot(" in body) == (op.dtype == "int8" and config.algorithm in ("tiled", "gemm"))
        if options[0].algorithm != "generic":
            body = source_text(op, target, options[0], "gpu").partition('extern "C"')[2]
            assert "load_bytes<" in body or "start_copy<16" in body


def test_each_schedule_is_right(sample, mock_cuda, by_algorithm):
    with open_device(None, "cuda") as device:
        assert (device.model, device.target.name) == ("Mock GPU", "cuda:sm_86")
        for options in by_algorithm(sample, device.target):
            testing.tester_for(sample).test("cuda", device, config=random.Random(0).choice(options))


_DEEP = Conv2d((2, 7, 5, 64), out_channels=70, kernel=3, padding=1)
ON_TENSOR_CORES = {
    "float16": _DEEP.replace(dtype="float16", activation="relu6"),
    "int8": _DEEP.replace(dtype="int8", quant=Quant(input_zero_point=-3)),
    "narrow-copies": Conv2d(
        (1, 9, 9, 12), out_channels=80, kernel=3, groups=2, dtype="float16", input_channel_stride=14
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("sm", [75, 90])
@pytest.mark.parametrize("op", ON_TENSOR_CORES.values(), ids=ON_TENSOR_CORES)
def test_the_tensor_cores_of_each_generation_are_right(op, sm, mock_cuda, by_algorithm, monkeypatch):
    monkeypatch.setenv("MOCK_CUDA_SM", str(sm))
    with open_device(None, "cuda") as device:
        drawn = [random.Random(0).choice(options) for options in by_algorithm(op, device.target)]
        drawn = [config for config in drawn if config.algorithm in ("tensor", "warpgroup")]
        assert {config.algorithm for config in drawn} == ({"tensor", "warpgroup"} if sm == 90 else {"tensor"})
        for config in drawn:
            testing.tester_for(op).test("cuda", device, config=config)


@pytest.mark.parametrize("op", LAYERS.values(), ids=LAYERS)
def test_a_kernel_that_may_start_early_waits_before_it_touches_a_tensor(op, by_algorithm):
    target = get_target("cuda:sm_90")
    for config, *_ in by_algorithm(op, target):
        bodies = re.findall(r"tvmops_kernel\([^;]*?\{(\n.*?)\n\}", source_text(op, target, config, "gpu"), re.DOTALL)
        assert bodies, config
        for body in bodies:
            before, wait, _ = body.partition("\n  await_previous_kernel();")
            assert wait, config
            assert not re.search(r"\b(input|output)\[", before), config


def test_the_emulator_finds_a_copy_that_is_awaited_too_late(mock_cuda, monkeypatch):
    op, call = ON_TENSOR_CORES["float16"], GpuStage.call
    config = next(config for config in schedules.configs(op, "cuda:sm_86") if "stages" in dict(config.knobs))
    late = partial(re.sub, "await_copies<", "await_copies<1 + ")
    monkeypatch.setattr(GpuStage, "call", lambda stage, name, *rest: call(stage, late(name), *rest))
    with pytest.raises(CheckError):
        testing.tester_for(op).test("cuda", config=config)


def test_the_emulator_finds_a_missing_barrier(mock_cuda, monkeypatch):
    monkeypatch.setattr("tvmops.schedules.gpu.stage.GpuStage.barrier", lambda self: None)
    with pytest.raises(CheckError):
        testing.tester_for(GlobalAvgPool((1, 8, 8, 4))).test("cuda")


@pytest.mark.slow
def test_a_sample_of_the_suites_is_right(mock_cuda):
    with open_device(None, "cuda") as device:
        for tester in testing.suite("precommit", 60):
            tester.at_random = True
            tester.test("cuda", device)
