"""OpenCL on whatever driver is installed, and CUDA kernels that run on the CPU behind a mock driver."""

import ctypes
import importlib.util
import subprocess
import tempfile
from pathlib import Path

import pytest

from tvmops.errors import DeviceError
from tvmops.runtime.devices import open_device
from tvmops.targets.gpu_host import host_gpu
from tvmops.toolchain import nvrtc

HERE = Path(__file__).parent
LAUNCHER = """
extern "C" void launch(unsigned grid, unsigned block, unsigned shared_bytes, void **places) {
  run_grid(tvmops_kernel, grid, block, shared_bytes, places);
}
"""


@pytest.fixture(scope="session", autouse=True)
def private_driver_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POCL_CACHE_DIR", str(tmp_path_factory.mktemp("pocl")))
        patch.setenv("PYOPENCL_NO_CACHE", "1")
        yield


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
