import random
import re

import numpy as np
import pytest

import tvmops
from tvmops import DepthwiseConv2d, GlobalAvgPool, configs, testing
from tvmops.backends import source_text
from tvmops.library.loadable import build_library
from tvmops.runtime.devices import open_device
from tvmops.targets import get_target
from tvmops.testing.image_case import ImageCase


def test_each_schedule_is_right(sample, opencl, by_algorithm):
    for options in by_algorithm(sample, get_target("opencl:mali")):
        testing.tester_for(sample).test("opencl:mali", opencl, config=options[0])


@pytest.mark.parametrize(("lanes", "image"), [(1, 0), (2, 0), (3, 0), (4, 0), (8, 0), (4, 1), (8, 1)])
@pytest.mark.slow
def test_native_depthwise_widths_need_not_divide_the_channels(lanes, image, opencl):
    op = DepthwiseConv2d((1, 5, 9, 19), kernel=3, padding="same", dtype="float16" if image else "float32")
    config = next(c for c in configs(op, opencl.target) if (c["lanes"], c["image"], c["pixels"]) == (lanes, image, 2))
    source = source_text(op, opencl.target, config, "gpu")
    assert ("image2d_t" in source, f"vload{lanes}(" in source) == (image, lanes > 1)
    assert "cl_khr_fp16" not in source
    testing.DepthwiseTester(op).test("opencl", opencl, config=config)


@pytest.mark.parametrize("rounding", ["fp32", "fp64", "rndnu", "rndna", "gemmlowp", "tflite"])
def test_no_rounding_needs_64_bits(rounding):
    number, target = {"dtype": "int8", "quant": tvmops.Quant(rounding=rounding)}, get_target("opencl:mali")
    for op in GlobalAvgPool((1, 7, 7, 8), **number), tvmops.Conv2d((1, 7, 7, 8), out_channels=8, kernel=1, **number):
        source = source_text(op, target, configs(op, target)[0], "gpu")
        assert not re.search(r"(double|long)\d*\b", source)


@pytest.mark.parametrize("rounding", ["rndna", "gemmlowp"])
def test_vectors_requantize_by_a_ratio_above_one(rounding, opencl):
    op = GlobalAvgPool((1, 1, 1, 19), dtype="int8", quant=tvmops.Quant(input_scale=1.7, rounding=rounding))
    config = next(config for config in configs(op, opencl.target) if config["lanes"] == 4)
    testing.GlobalAvgPoolTester(op).test("opencl", opencl, config=config)


def test_a_long_mean_stays_accurate_in_one_work_item(opencl):
    op = GlobalAvgPool((1, 700, 700, 32))
    config = next(config for config in configs(op, opencl.target) if config["pixel_items"] == 1)
    testing.GlobalAvgPoolTester(op).test("opencl", opencl, config=config)


def test_nan_passes_through_a_clamp_only_where_it_is_read(opencl, by_algorithm):
    op = tvmops.Conv2d((1, 6, 6, 3), out_channels=8, kernel=3, padding=1, activation="relu6")
    case = ImageCase(op)
    x = op.input.view(case.input).copy()
    x[0, 0, 5, 2] = np.nan
    for options in by_algorithm(op, opencl.target):
        y = tvmops.build(op, case.weights, target="opencl", config=options[0])(x)
        assert np.isnan(y[0, :2, 4:]).all() and np.isnan(y).sum() == 4 * 8


@pytest.mark.slow
def test_a_pairwise_cover_of_the_suites_passes(opencl):
    failures = testing.validate(testing.pairwise(testing.suite("precommit")), "opencl", opencl)
    assert not failures, "\n".join(map(str, failures))


@pytest.mark.slow
def test_each_schedule_is_right_on_a_second_driver(sample, by_algorithm, rusticl):
    for options in by_algorithm(sample, rusticl.target):
        # It sums a float mean in `double`.
        if not (options[0].algorithm == "generic" and isinstance(sample, GlobalAvgPool) and sample.is_float):
            testing.tester_for(sample).test("opencl", rusticl, config=options[0])


@pytest.fixture
def oclgrind(oclgrind_log, tmp_path):
    """Runs a config in the simulator. Gives its output, and all that it has found."""

    def run(case, config):
        library = build_library(case.op, device.resolve("opencl:mali"), config, directory=tmp_path)
        with device.load(library, case.weights, case.bias, 1) as kernel:
            return kernel.run(case.input, case.poisoned_output()), oclgrind_log.read_text()

    with open_device(None, "opencl:mali") as device:
        yield run


@pytest.mark.slow
def test_each_schedule_is_clean_under_oclgrind(sample, by_algorithm, oclgrind):
    case = ImageCase(sample)
    for options in by_algorithm(sample, "opencl:mali"):
        images = [config for config in options if dict(config.knobs).get("image")]
        for config in (options[0], random.Random(0).choice(options), *images[:1]):
            output, findings = oclgrind(case, config)
            assert not findings
            case.check(output, config)


@pytest.mark.slow
def test_oclgrind_finds_a_missing_barrier(oclgrind, monkeypatch):
    monkeypatch.setattr("tvmops.schedules.gpu.stage.GpuStage.barrier", lambda self: None)
    op = GlobalAvgPool((1, 8, 8, 4))
    assert "data race" in oclgrind(ImageCase(op), configs(op, "opencl:mali")[0])[1]
