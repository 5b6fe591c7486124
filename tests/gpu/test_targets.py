import subprocess
import sys

import pytest

import tvmops
from tvmops import DeviceError, InputError, schedules
from tvmops.runtime.devices import open_device
from tvmops.targets import get_target
from tvmops.targets.gpu import Description, can_launch
from tvmops.targets.gpu_presets import GPU_NAMES, target_for
from tvmops.toolchain.nvrtc import compile_cubin

HALF = tvmops.Conv2d((8, 28, 28, 128), out_channels=128, kernel=3, dtype="float16")


@pytest.mark.parametrize(
    ("device", "name"),
    [
        (Description("Mali-G610 r0p0", False, 1024, 32 << 10, True), "opencl:mali"),
        (Description("QUALCOMM Adreno(TM)", False, 1024, 32 << 10, True), "opencl:adreno"),
        (Description("gfx1100", False, 256, 64 << 10, True), "opencl:gpu"),
        (Description("Vivante", False, 128, 4 << 10, False), "opencl:minimal"),
        (Description("NVIDIA GB10", sm=121), "cuda:sm_121"),
    ],
)
def test_a_device_gets_a_target_within_its_limits(device, name):
    target = target_for(device, "aarch64")
    assert (target.name, target.arch) == (name, "aarch64")
    assert target == get_target(f"{name.upper()}@aarch64")


@pytest.mark.parametrize(
    ("device", "built", "runs"), [(89, 86, True), (87, 87, True), (87, 80, False), (89, 87, False)]
)
def test_a_tegra_shares_its_cubins_with_no_other_chip(device, built, runs):
    assert can_launch(Description("", sm=device), get_target(f"cuda:sm_{built}").gpu) == runs


def test_an_architecture_that_nvrtc_lacks_is_named():
    with pytest.raises(tvmops.ToolError, match=r"no sm_999, only .*90.*cuda13"):
        compile_cubin("", 999)


def test_bad_targets_and_devices_are_refused():
    with pytest.raises(DeviceError, match="too old"):
        target_for(Description("GTX 750", sm=50), "x86_64")
    for name in ("opencl:malli", "cuda:sm_35", "cuda:90", "cuda:sm_90@riscv"):
        with pytest.raises(InputError, match="unknown"):
            get_target(name)
    with pytest.raises(InputError, match="for a GPU target"):
        open_device("qemu", "opencl:mali")
    with open_device() as cpu, pytest.raises(DeviceError, match="cannot run opencl"):
        tvmops.testing.tester_for(HALF).test("opencl", cpu)


def test_a_missing_driver_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    with pytest.raises(DeviceError, match=r"no opencl device: install .*pocl"):
        open_device(None, "opencl")


@pytest.mark.parametrize("name", ["opencl:minimal", "opencl:mali", GPU_NAMES[-1]])
def test_every_operator_has_configs_within_the_limits(sample, name):
    target = get_target(name)
    legal = tvmops.configs(sample, target)
    launches = [schedules.space_of(sample, target, config).grid(dict(config.knobs)) for config in legal]
    assert launches[0].items <= target.gpu.usual_items
    assert max(launch.items for launch in launches) <= target.gpu.max_items
    assert max(launch.local_bytes for launch in launches) <= target.gpu.local_bytes


def test_every_config_of_a_transposed_convolution_is_legal():
    op, target = tvmops.ConvTranspose2d((3, 3, 3, 2), kernel=3, out_channels=2, groups=2), get_target("opencl:cpu")
    assert all(schedules.is_legal(op, target, config) for config in tvmops.configs(op, target))


def test_listing_configs_needs_no_tvm():
    script = "import sys, tvmops; tvmops.configs(tvmops.GlobalAvgPool((1, 7, 7, 8)), 'cuda:sm_90'); print(*sys.modules)"
    assert "tvm" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()


@pytest.mark.parametrize(("sm", "algorithm"), [(61, "gemm"), (75, "tensor"), (87, "tensor"), (90, "warpgroup")])
def test_the_default_uses_the_tensor_cores_that_a_gpu_has(sm, algorithm):
    assert tvmops.configs(HALF, f"cuda:sm_{sm}")[0].algorithm == algorithm


@pytest.mark.parametrize("target", ["cuda:sm_90", "opencl:gpu"])
def test_the_default_splits_only_deep_sums_with_few_outputs(target):
    deep = tvmops.Conv2d((1, 7, 7, 512), out_channels=512, kernel=3, padding=1)
    assert tvmops.configs(deep, target)[0]["splits"] > 1
    assert "splits" not in dict(tvmops.configs(deep.replace(input_shape=(32, 56, 56, 512)), target)[0].knobs)
