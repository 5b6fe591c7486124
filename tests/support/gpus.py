"""OpenCL on whatever driver is installed, and CUDA kernels that run on the CPU behind a mock driver."""

import ctypes
import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from tvmops.errors import DeviceError
from tvmops.runtime.device_arrays import _capsule_pointer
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


@pytest.fixture
def oclgrind_log(tmp_path, monkeypatch):
    """Makes the simulator the OpenCL driver of new processes. It writes what it finds here, and exits with 0."""
    if not (driver := Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")).exists():
        pytest.skip("needs oclgrind")
    (tmp_path / "oclgrind.icd").write_text(str(driver))
    settings = {"OCL_ICD_VENDORS": tmp_path, "OCLGRIND_LOG": tmp_path / "log", "OCLGRIND_DATA_RACES": 1}
    for name, value in (settings | {"OCLGRIND_CHECK_API": 1}).items():
        monkeypatch.setenv(name, str(value))
    return tmp_path / "log"


@pytest.fixture
def rusticl(tmp_path, monkeypatch):
    """Mesa's OpenCL on the CPU, also for new processes. Unlike PoCL it has no `double`, and little local memory."""
    if not (driver := Path("/etc/OpenCL/vendors/rusticl.icd")).exists():
        pytest.skip("needs mesa-opencl-icd")
    settings = {"OCL_ICD_VENDORS": driver, "RUSTICL_ENABLE": "llvmpipe", "MESA_SHADER_CACHE_DIR": tmp_path / "mesa"}
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    with open_device(None, "opencl") as device:
        assert device.model.startswith("llvmpipe")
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


class OnMockGpu:
    """The mock driver's device memory is this process's."""

    def __init__(self, array, device=0):
        self.array, self.device = array, device

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, stream):
        self.stream, capsule = stream, self.array.__dlpack__()
        _capsule_pointer(capsule, b"dltensor").contents.device_type = 2
        return capsule


def run_offline(bundle, *options):
    """In a Python that has NumPy and nothing else."""
    (packages := bundle.parent / "packages").mkdir(exist_ok=True)
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        if not (packages / folder.name).exists():
            (packages / folder.name).symlink_to(folder)
    environment = os.environ | {"PYTHONPATH": str(packages)}
    command = [sys.executable, "-S", bundle.name, *options]
    return subprocess.run(command, cwd=bundle.parent, env=environment, capture_output=True, text=True)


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
    # Workers would use the real NVRTC.
    monkeypatch.setattr("tvmops.toolchain.forkserver.is_worker", True)
    yield ctypes.CDLL(str(mock_driver))
    host_gpu.cache_clear()


@pytest.fixture(params=["opencl", "cuda"])
def api(request):
    request.getfixturevalue("mock_cuda" if request.param == "cuda" else "opencl")
    return request.param
