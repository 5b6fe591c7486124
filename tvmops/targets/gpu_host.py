"""Asks this machine's drivers for the GPU that the runner would also take."""

import ctypes
import functools
from collections.abc import Callable

from tvmops.errors import DeviceError
from tvmops.targets.gpu import Api, Description

DRIVERS = {"opencl": "libOpenCL.so.1", "cuda": "libcuda.so.1"}
INSTALL = {
    "opencl": "install the GPU's OpenCL driver, or `apt install pocl-opencl-icd` to run on the CPU",
    "cuda": "install NVIDIA's driver, and check that `nvidia-smi` works",
}
_EXAMPLES = {"opencl": "opencl:mali", "cuda": "cuda:sm_86"}
_CL_GPU, _CL_ANY, _CL_CPU = 4, 0xFFFFFFFF, 2
_CL_TYPE, _CL_MAX_ITEMS, _CL_IMAGES, _CL_LOCAL_BYTES, _CL_NAME = 0x1000, 0x1004, 0x1016, 0x1023, 0x102B
_CU_MAJOR, _CU_MINOR = 75, 76


@functools.cache
def host_gpu(api: Api) -> Description:
    ask: Callable[[ctypes.CDLL], Description | None] = _first_cuda if api == "cuda" else _first_opencl
    try:
        found = ask(ctypes.CDLL(DRIVERS[api]))
    except OSError:
        found = None
    if found is None:
        elsewhere = f"To build for another machine, name a target such as {_EXAMPLES[api]}"
        raise DeviceError(f"this machine has no {api} device: {INSTALL[api]}. {elsewhere}")
    return found


def _first_opencl(driver: ctypes.CDLL) -> Description | None:
    platforms, count, device = (ctypes.c_void_p * 16)(), ctypes.c_uint(), ctypes.c_void_p()
    driver.clGetPlatformIDs(len(platforms), platforms, ctypes.byref(count))

    def info(name: int) -> bytes:
        value = ctypes.create_string_buffer(1024)
        driver.clGetDeviceInfo(device, name, ctypes.c_size_t(len(value)), value, None)
        return value.raw

    for kind in (_CL_GPU, _CL_ANY):
        for platform in platforms[: count.value]:
            if not driver.clGetDeviceIDs(
                ctypes.c_void_p(platform), ctypes.c_uint64(kind), 1, ctypes.byref(device), None
            ):
                names = (_CL_TYPE, _CL_MAX_ITEMS, _CL_LOCAL_BYTES, _CL_IMAGES)
                kinds, items, local, images = (int.from_bytes(info(name), "little") for name in names)
                return Description(text_of(info(_CL_NAME)), bool(kinds & _CL_CPU), items, local, bool(images))
    return None


def _first_cuda(driver: ctypes.CDLL) -> Description | None:
    device, major, minor, name = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0):
        return None
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceGetAttribute(ctypes.byref(major), _CU_MAJOR, device)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _CU_MINOR, device)
    return Description(text_of(name.raw), sm=major.value * 10 + minor.value)


def text_of(name: bytes | bytearray) -> str:
    return name.partition(b"\0")[0].decode(errors="replace").strip()
