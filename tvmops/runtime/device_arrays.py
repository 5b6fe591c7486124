"""Arrays that already live on a GPU: pyopencl's, and those that DLPack hands over from PyTorch, CuPy and others."""

import ctypes
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from tvmops.errors import InputError
from tvmops.ops.arguments import exportable
from tvmops.ops.fields import integer, refuse

_DLPACK_CUDA, _DLPACK_MANAGED = 2, 13
_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat"}
_DLPACK_BOOL = 6
_LEGACY_STREAM = 1  # DLPack's name for stream 0


class DeviceArray(NamedTuple):
    memory: int  # a cl_mem, or an address
    shape: tuple[int, ...]
    dtype: str
    owner: object

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Queue(NamedTuple):
    handle: int  # a cl_command_queue or a CUstream
    home: object  # what a program is built for; None for the device that NumPy arrays go to


class OpenClArrays:
    @staticmethod
    def owns(value: Any) -> bool:
        return "pyopencl.array" in sys.modules and isinstance(value, sys.modules["pyopencl.array"].Array)

    def __init__(self, x: Any, queue: Any) -> None:
        import pyopencl

        self._cl, self._queue = pyopencl, x.queue if queue is None else queue
        if not isinstance(self._queue, pyopencl.CommandQueue):
            raise refuse("queue", self._queue, "a pyopencl.CommandQueue")
        self.queue = Queue(self._queue.int_ptr, (self._queue.context, self._queue.device))

    def take(self, name: str, array: Any) -> DeviceArray:
        is_whole = self.owns(array) and array.flags.c_contiguous and not array.offset
        if not (is_whole and isinstance(array.base_data, self._cl.MemoryObjectHolder)):
            raise InputError(f"{name} must be a C-contiguous pyopencl array that starts where its buffer does")
        if array.context != self._queue.context:
            raise InputError(f"{name} belongs to another context than the queue")
        return DeviceArray(array.base_data.int_ptr, array.shape, array.dtype.name, array)

    def new(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        return sys.modules["pyopencl.array"].empty(self._queue, shape, dtype, allocator=like.allocator)

    @contextmanager
    def ordered(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Iterator[None]:
        """pyopencl tracks the work on each array, since that may be in another queue."""
        if events := [event for array in (*inputs, *outputs) for event in array.events]:
            self._cl.enqueue_barrier(self._queue, wait_for=events)
        yield
        marker = self._cl.enqueue_marker(self._queue)
        for array in outputs:
            array.add_event(marker)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(_DLTensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class CudaArrays:
    @staticmethod
    def owns(value: Any) -> bool:
        return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in (_DLPACK_CUDA, _DLPACK_MANAGED)

    def __init__(self, x: Any, queue: Any) -> None:
        library = type(x).__module__.partition(".")[0]
        if queue is None and library in ("torch", "cupy"):
            cuda = sys.modules[library].cuda
            queue = cuda.current_stream(x.device) if library == "torch" else cuda.get_current_stream()
        handle = getattr(queue, "cuda_stream", getattr(queue, "ptr", 0 if queue is None else queue))
        self.queue = Queue(integer(0, 2**64 - 1)("queue", handle), None)

    def take(self, name: str, array: Any) -> DeviceArray:
        if not self.owns(array) or array.__dlpack_device__()[1]:
            raise InputError(f"{name} must be on the first CUDA device; choose that with CUDA_VISIBLE_DEVICES")
        array = exportable(name, array)
        # The producer makes the stream wait for its own work. The capsule keeps the memory alive.
        capsule = array.__dlpack__(stream=self.queue.handle or _LEGACY_STREAM)
        tensor = _capsule_pointer(capsule, b"dltensor").contents
        shape, dense = tuple(tensor.shape[: tensor.ndim]), 1
        for axis in reversed(range(tensor.ndim if tensor.strides else 0)):
            if shape[axis] > 1 and tensor.strides[axis] != dense:
                raise InputError(f"{name} must be C-contiguous on a GPU")
            dense *= shape[axis]
        dtype = "bool" if tensor.code == _DLPACK_BOOL else f"{_DLPACK_KINDS.get(tensor.code, 'other')}{tensor.bits}"
        return DeviceArray(tensor.data + tensor.byte_offset, shape, dtype, capsule)

    def new(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        if hasattr(like, "new_empty"):
            is_alike = str(like.dtype).removeprefix("torch.") == dtype
            return (
                like.new_empty(shape) if is_alike else like.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype))
            )
        if type(like).__module__.partition(".")[0] == "cupy":
            return sys.modules["cupy"].empty(shape, dtype)
        raise InputError(f"out is needed, since tvmops cannot allocate a {type(like).__name__}")

    @contextmanager
    def ordered(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Iterator[None]:
        yield


ARRAYS: dict[str, type[OpenClArrays] | type[CudaArrays]] = {"opencl": OpenClArrays, "cuda": CudaArrays}
