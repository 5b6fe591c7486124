import ctypes
import importlib.util
import subprocess
import tempfile
from pathlib import Path

import pytest

from tvmops import Conv2d, DepthwiseConv2d, FixedPoint, GlobalAvgPool, Im2Col, Quant, configs
from tvmops.codegen import nvrtc
from tvmops.errors import DeviceError
from tvmops.runtime.devices import open_device
from tvmops.targets.gpu_host import host_gpu

HERE = Path(__file__).parent
LAUNCHER = (
    'extern "C" void launch(unsigned grid, unsigned block, void **p) { run_grid(tvmops_kernel, grid, block, p); }'
)

# Every schedule in each of its number formats, on shapes that no tile divides.
_CONV = {"kernel": 3, "padding": 1, "out_channels": 22}
_UINT8 = Quant(input_zero_point=120, weight_zero_point=3, rounding="gemmlowp")
SAMPLES = {
    "conv-f32": Conv2d((2, 7, 5, 12), **_CONV, activation="relu6"),
    "conv-f16": Conv2d((1, 9, 7, 7), **_CONV, dtype="float16", layout="NCHW", stride=2, activation="gelu"),
    "conv-s8": Conv2d((1, 6, 7, 32), **_CONV, dtype="int8", groups=2, quant=Quant(input_zero_point=-3)),
    "conv-u8": Conv2d((1, 6, 7, 6), **_CONV, dtype="uint8", quant=_UINT8, output_channel_stride=25),
    "conv-fixed": Conv2d((1, 3, 6, 7), **_CONV, dtype="int16", quant=FixedPoint(9), layout="NCHW"),
    "depthwise-f16": DepthwiseConv2d((2, 6, 9, 12), kernel=3, padding="same", dtype="float16"),
    "depthwise-s8": DepthwiseConv2d((1, 9, 9, 5), kernel=(2, 5), stride=2, multiplier=3, dtype="int8"),
    "pooling-f32": GlobalAvgPool((3, 37, 31, 10)),
    "pooling-u8": GlobalAvgPool((2, 5, 7, 9), dtype="uint8", layout="NCHW", quant=Quant(rounding="rndna")),
    "im2col-f16": Im2Col((2, 5, 6, 8), kernel=3, padding=1, has_bias=True, dtype="float16"),
    "im2col-u8": Im2Col((1, 4, 6, 5), kernel=2, padding=1, groups=2, layout="NCHW", dtype="uint8"),
}


@pytest.fixture(scope="session", autouse=True)
def private_driver_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POCL_CACHE_DIR", str(tmp_path_factory.mktemp("pocl")))
        patch.setenv("PYOPENCL_NO_CACHE", "1")
        yield


@pytest.fixture(params=SAMPLES.values(), ids=SAMPLES)
def sample(request):
    return request.param


@pytest.fixture(scope="session")
def by_algorithm():
    """The legal configs of each algorithm, best guess first."""

    def group(op, target):
        found = {}
        for config in configs(op, target):
            found.setdefault(config.algorithm, []).append(config)
        return found.values()

    return group


@pytest.fixture(scope="session")
def opencl():
    try:
        device = open_device(None, "opencl")
    except DeviceError as error:
        pytest.skip(str(error))
    with device:
        yield device


@pytest.fixture(scope="session")
def cuda_headers():
    """Those of the test extra's nvidia-cuda-runtime."""
    pytest.importorskip("nvidia.cuda_runtime")
    return Path(importlib.util.find_spec("nvidia.cuda_runtime").submodule_search_locations[0], "include")


@pytest.fixture(scope="session")
def mock_driver(tmp_path_factory, cuda_headers):
    path = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", f"-I{cuda_headers}"]
    subprocess.run(["cc", *flags, HERE / "mock_cuda.c", "-o", path], check=True)
    return path


def compile_for_cpu(source, sm):
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-std=c++20", "-shared", "-fPIC", "-w", "-fno-gnu-unique", "-include", HERE / "emulator.h"]
        checks = ["-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error"]
        command = ["g++", *flags, *checks, "-xc++", "-", "-o", f"{folder}/module"]
        subprocess.run(command, input=source + LAUNCHER, text=True, check=True)
        return nvrtc.Cubin(Path(folder, "module").read_bytes(), "")


@pytest.fixture
def mock_cuda(mock_driver, monkeypatch):
    """Makes "cuda" an sm_86 whose kernels run on the CPU, here and in runners. Gives the driver."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(mock_driver.parent), prepend=":")
    monkeypatch.setenv("TVMOPS_CACHE_DIR", str(mock_driver.parent / "cache"))
    monkeypatch.setattr(nvrtc, "compile_cubin", compile_for_cpu)
    yield ctypes.CDLL(str(mock_driver))
    host_gpu.cache_clear()


@pytest.fixture(params=["opencl", "cuda"])
def api(request):
    request.getfixturevalue("mock_cuda" if request.param == "cuda" else "opencl")
    return request.param
