"""Compiles CUDA source with NVRTC, which needs neither a GPU nor the toolkit."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from tvmops.errors import ToolError, install_advice

# Where each major version lies in the `nvidia` package. The older comes first, since its cubins load on more drivers.
# It is called directly: NVIDIA's Python bindings take only their own major version, which PyTorch dictates.
_LIBRARIES = ("cuda_nvrtc/lib/libnvrtc.so.12", "cu13/lib/libnvrtc.so.13")


class Cubin(NamedTuple):
    code: bytes
    log: str  # with the assembler's count of registers and spills


def _installed() -> Iterator[ctypes.CDLL]:
    """From pip's packages, or else from the system."""
    package = find_spec("nvidia")
    folders = (package and package.submodule_search_locations) or []
    for library in _LIBRARIES:
        for path in (*(str(Path(folder, library)) for folder in folders), Path(library).name):
            with contextlib.suppress(OSError):
                yield ctypes.CDLL(path)
                break


@functools.cache
def _library_for(sm: int) -> ctypes.CDLL:
    known: set[int] = set()
    for nvrtc in _installed():
        nvrtc.nvrtcGetNumSupportedArchs(ctypes.byref(count := ctypes.c_int()))
        nvrtc.nvrtcGetSupportedArchs(supported := (ctypes.c_int * count.value)())
        if sm in supported:
            return nvrtc
        known.update(supported)
    if not known:
        raise ToolError(f"CUDA kernels are compiled with NVRTC. {install_advice('cuda')}")
    listed = ", ".join(map(str, sorted(known)))
    advice = f"{install_advice('cuda')} for NVRTC 12, or '.[cuda13]' for NVRTC 13, which has sm_110"
    raise ToolError(f"the installed NVRTC has no sm_{sm}, only {listed}. {advice}")


def compile_cubin(source: str, sm: int) -> Cubin:
    nvrtc, program = _library_for(sm), ctypes.c_void_p()

    def fetch(size_of: Any, content_of: Any) -> bytes:
        size_of(program, ctypes.byref(size := ctypes.c_size_t()))
        content_of(program, data := ctypes.create_string_buffer(size.value))
        return data.raw

    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    try:
        # Hopper's own instructions need the suffix, which ties the code to 9.0. No other 9.x exists.
        architecture = b"--gpu-architecture=sm_%d%s" % (sm, b"a" * (sm == 90))
        # Its cache would start the GPU's driver in every compile worker.
        options = [b"--no-cache", architecture, b"--ptxas-options=-v", b"--disable-warnings"]
        status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
        log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).rstrip(b"\0").decode(errors="replace")
        if status:
            raise ToolError(f"NVRTC cannot compile for sm_{sm}:\n{log[-2000:].strip()}")
        return Cubin(fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), log)
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
