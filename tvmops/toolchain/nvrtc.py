"""Compiles CUDA source with NVRTC, which needs neither a GPU nor the toolkit."""

from typing import Any, NamedTuple

from tvmops.errors import ToolError

_ADVICE = "CUDA kernels are compiled with NVRTC. Run: pip install 'tvmops[cuda]'"


class Cubin(NamedTuple):
    code: bytes
    log: str  # with the assembler's count of registers and spills


def compile_cubin(source: str, sm: int) -> Cubin:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise ToolError(_ADVICE) from error

    def fetch(size: Any, content: Any) -> bytes:
        data = bytearray(size(program)[1])
        content(program, data)
        return bytes(data)

    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    try:
        # Hopper's own instructions need the suffix, which ties the code to 9.0. No other 9.x exists.
        architecture = b"--gpu-architecture=sm_%d%s" % (sm, b"a" * (sm == 90))
        # Its cache would start the GPU's driver in every compile worker.
        options = [b"--no-cache", architecture, b"--ptxas-options=-v", b"--disable-warnings"]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).rstrip(b"\0").decode(errors="replace")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise ToolError(f"NVRTC cannot compile for sm_{sm}:\n{log[-2000:].strip()}")
        return Cubin(fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), log)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
