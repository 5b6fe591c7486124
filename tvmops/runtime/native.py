"""The C runtime, loaded into this process once so that all kernels share its threads."""

import functools
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

# cffi's C half parses simple types itself, and spares the start-up of pycparser.
import _cffi_backend
import numpy as np

from tvmops.errors import DeviceError, ToolError
from tvmops.library.loadable import ENTRY, build_support
from tvmops.library.status import Status
from tvmops.targets import get_target
from tvmops.targets.gpu import Api
from tvmops.toolchain.cache import cache_directory
from tvmops.toolchain.compilers import find_toolchain

ffi: Any = _cffi_backend.FFI()
_BYTES, _INTEGER = ffi.typeof("char[]"), ffi.typeof("uintptr_t")

# Gives the address of a C-contiguous array; raises ValueError for any other, and with `True` for a read-only one.
address = functools.partial(_cffi_backend.from_buffer, _BYTES)


def address_as_int(array: np.ndarray) -> int:
    """Several times quicker than `array.ctypes.data`."""
    return int(ffi.cast(_INTEGER, address(array)))


def open_library(path: Path) -> Any:
    try:
        return _cffi_backend.load_library(str(path))
    except OSError as error:
        raise ToolError(
            f"{error}. If programs may not run from there, set TVMOPS_CACHE_DIR to another folder"
        ) from None


class _Runtime:
    def __init__(self, *sources: str, api: Api | None = None) -> None:
        toolchain = find_toolchain(get_target().arch)
        self._library = open_library(build_support(toolchain, ["systems/linux.c", *sources], "-DTVMOPS_API=", api=api))

    def function(self, name: str, signature: str) -> Any:
        return self._library.load_function(ffi.typeof(signature), f"tvmops_{name}")


class _GpuRuntime(_Runtime):
    def __init__(self, api: Api) -> None:
        super().__init__("gpu/runtime.c", api=api)
        self._api, queue = api, ffi.new("uintptr_t *")
        self.checked(self.function("gpu_open", "int(*)(uintptr_t *)")(queue))
        self.queue = queue[0]

    def checked(self, status: int) -> int:
        """Raises for the driver's errors, and returns the runtime's own."""
        if status < 0:
            words = ffi.string(self.function("gpu_log", "char *(*)(void)")()).decode(errors="replace")
            raise DeviceError(f"the {self._api} driver returned error {status}. {words[:900]}".strip())
        return status


_cpu_runtime, _gpu_runtime = functools.cache(_Runtime), functools.cache(_GpuRuntime)


class Library:
    """A plan's code, which stays loaded while this object or one of its handles lives."""

    def __init__(self, path: Path) -> None:
        self._library = open_library(path)
        self.entry = self._library.load_function(ffi.typeof("void *"), ENTRY)


class Handle:
    """Packed weights and a workspace, for one call at a time.

    `run` takes a list with the `address` of each input and then of each output. It returns a `Status`, and releases the
    GIL meanwhile.
    """

    def __init__(self, library: Library, weights: np.ndarray | None, bias: np.ndarray | None, threads: int) -> None:
        runtime = _cpu_runtime()
        create = runtime.function("create", "int(*)(void *, void **, void *, void *, int)")
        handle = self._create(library, weights, bias, lambda *rest: create(*rest, threads), runtime, "destroy")
        self.run: Callable[[list[Any]], int] = functools.partial(
            runtime.function("run", "int(*)(void *, char **)"), handle
        )

    def _create(
        self,
        library: Library,
        weights: np.ndarray | None,
        bias: np.ndarray | None,
        create: Callable[..., int],
        runtime: _Runtime,
        destroy: str,
    ) -> Any:
        result, pointers = ffi.new("void **"), (ffi.NULL if x is None else address(x) for x in (weights, bias))
        if status := create(library.entry, result, *pointers):
            raise Status(status).error()
        self._library = library
        # Not at exit, when a daemon thread may still be running it.
        weakref.finalize(self, runtime.function(destroy, "void(*)(void *)"), result[0]).atexit = False
        return result[0]


class GpuHandle(Handle):
    """On the device of `queue`, or else on the first. `run` copies the tensors in and out, and `enqueue` does not."""

    def __init__(
        self,
        library: Library,
        weights: np.ndarray | None,
        bias: np.ndarray | None,
        api: Api,
        has_gaps: bool,
        queue: int | None,
    ) -> None:
        runtime = _gpu_runtime(api)
        create = runtime.function("gpu_create", "int(*)(void *, void **, void *, void *, uintptr_t, char *)")
        copied = runtime.function("gpu_run_copied", "int(*)(void *, char **, uintptr_t, int)")
        enqueue = runtime.function("gpu_run", "int(*)(void *, uintptr_t *, uintptr_t)")
        home = runtime.queue if queue is None else queue
        programs = os.fsencode(cache_directory())
        handle = self._create(
            library, weights, bias, lambda *rest: runtime.checked(create(*rest, home, programs)), runtime, "gpu_destroy"
        )
        self.run = lambda tensors: runtime.checked(copied(handle, tensors, runtime.queue, has_gaps))
        self.enqueue = lambda memory, queue: runtime.checked(enqueue(handle, memory, queue))
