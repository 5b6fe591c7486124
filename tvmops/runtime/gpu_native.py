"""The GPU runtime, loaded into this process."""

import functools
import weakref
from pathlib import Path
from typing import Any

from tvmops.codegen.library import GPU_ENTRY, build_support
from tvmops.codegen.status import Status
from tvmops.codegen.toolchain import find_toolchain
from tvmops.codegen.weights import Parameters
from tvmops.errors import DeviceError
from tvmops.runtime.native import address, ffi, open_library
from tvmops.targets import get_target
from tvmops.targets.gpu import Api


class _Runtime:
    def __init__(self, api: Api) -> None:
        toolchain = find_toolchain(get_target().arch)
        self._api, self._library = (
            api,
            open_library(build_support(toolchain, "gpu_runtime.c", "-DTVMOPS_API=", api=api)),
        )
        self.create = self._function("create", "int(*)(void *, void **, void *, void *, uintptr_t)")
        self.run = self._function("run", "int(*)(void *, uintptr_t, uintptr_t, uintptr_t)")
        self.run_copied = self._function("run_copied", "int(*)(void *, void *, void *, uintptr_t, int)")
        self.destroy = self._function("destroy", "void(*)(void *)")
        queue = ffi.new("uintptr_t *")
        self.checked(self._function("open", "int(*)(uintptr_t *)")(queue))
        self.queue = queue[0]

    def _function(self, name: str, signature: str) -> Any:
        return self._library.load_function(ffi.typeof(signature), f"tvmops_gpu_{name}")

    def checked(self, status: int) -> int:
        """Raises for the driver's errors, and returns the runtime's own."""
        if status < 0:
            words = ffi.string(self._function("log", "char *(*)(void)")()).decode(errors="replace")
            raise DeviceError(f"the {self._api} driver returned error {status}. {words[:900]}".strip())
        return status


_runtime = functools.cache(_Runtime)


class GpuHandle:
    """A program and its packed weights on the device of `queue`, for one call at a time."""

    def __init__(self, api: Api, library: Path, parameters: Parameters, queue: int | None = None) -> None:
        self._runtime = runtime = _runtime(api)
        self._library, self._keeps_gaps = open_library(library), not parameters.op.output.is_dense
        entry, result = self._library.load_function(ffi.typeof("void *"), GPU_ENTRY), ffi.new("void **")
        pointers = (ffi.NULL if array is None else address(array) for array in (parameters.weights, parameters.bias))
        if status := runtime.checked(
            runtime.create(entry, result, *pointers, runtime.queue if queue is None else queue)
        ):
            raise Status(status).error()
        self._handle = result[0]
        weakref.finalize(self, runtime.destroy, self._handle).atexit = False

    def run(self, source: object, destination: object) -> int:
        """On addresses in this process's memory, which are copied in and out."""
        runtime = self._runtime
        return runtime.checked(runtime.run_copied(self._handle, source, destination, runtime.queue, self._keeps_gaps))

    def enqueue(self, source: int, destination: int, queue: int) -> int:
        return self._runtime.checked(self._runtime.run(self._handle, source, destination, queue))
