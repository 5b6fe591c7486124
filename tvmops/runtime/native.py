"""The C runtime, loaded into this process once so that all kernels share its threads."""

import functools
import weakref
from pathlib import Path
from typing import Any

# cffi's C half parses simple types itself, and spares the start-up of pycparser.
import _cffi_backend
import numpy as np

from tvmops.codegen.library import ENTRY, build_support
from tvmops.codegen.status import Status
from tvmops.codegen.toolchain import find_toolchain
from tvmops.errors import ToolError
from tvmops.targets import get_target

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
    def __init__(self) -> None:
        self._library = open_library(build_support(find_toolchain(get_target().arch), "runtime.c", "-DTVMOPS_API="))
        self.create = self._function("create", "int(*)(void *, void **, void *, void *, int)")
        self.run = self._function("run", "int(*)(void *, void *, void *)")
        self.destroy = self._function("destroy", "void(*)(void *)")

    def _function(self, name: str, signature: str) -> Any:
        return self._library.load_function(ffi.typeof(signature), f"tvmops_{name}")


_runtime = functools.cache(_Runtime)


class Library:
    """A kernel's code, which stays loaded while this object or one of its handles lives."""

    def __init__(self, path: Path) -> None:
        self._library = open_library(path)
        self.entry = self._library.load_function(ffi.typeof("void *"), ENTRY)


class Handle:
    """Packed weights and a workspace, for one call at a time.

    `run(address(x), address(out, True))` returns a `Status`, and releases the GIL meanwhile.
    """

    def __init__(self, library: Library, weights: np.ndarray | None, bias: np.ndarray | None, threads: int) -> None:
        runtime, result = _runtime(), ffi.new("void **")
        pointers = (ffi.NULL if array is None else address(array) for array in (weights, bias))
        if status := runtime.create(library.entry, result, *pointers, threads):
            raise Status(status).error()
        self._library, self._runtime = library, runtime
        self.run = functools.partial(runtime.run, result[0])
        # Not at exit, when a daemon thread may still be running it.
        weakref.finalize(self, runtime.destroy, result[0]).atexit = False
