"""GPU kernels that Python calls."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from tvmops.codegen.status import Status
from tvmops.codegen.weights import wide_shape
from tvmops.errors import InputError
from tvmops.ops import Image
from tvmops.runtime.device_arrays import ARRAYS, DeviceArray, Queue
from tvmops.runtime.gpu_native import GpuHandle
from tvmops.runtime.kernel import Kernel
from tvmops.targets import GpuTarget


class GpuKernel(Kernel):
    """Made by `build` for a GPU target."""

    target: GpuTarget

    def __call__(self, x: Any, out: Any = None, queue: Any = None) -> Any:
        """Arrays in the host's memory are copied in and out, and the call waits.

        Device arrays are used in place: the kernel is enqueued on `queue`, a pyopencl queue or a CUDA stream, which
        defaults to the array's own. They must be contiguous, and with a channel stride they hold its gaps.
        """
        kind = ARRAYS[self.target.gpu.api]
        if not kind.owns(x):
            if queue is not None or kind.owns(out):
                raise InputError("x is in the host's memory, so out must be too, and there is no queue to name")
            return super().__call__(x, out)
        arrays, own = kind(x, queue), self.op.input
        source = arrays.take("x", x)
        size = self._size_of(source)
        kernel = self if size == (own.batch, own.height, own.width) else self._for_size(*size)
        out = arrays.new(x, wide_shape(kernel.op.output)) if out is None else out
        destination = arrays.take("out", out)
        kernel._check("x", source, kernel.op.input)
        kernel._check("out", destination, kernel.op.output)
        with arrays.ordered(x, out):
            kernel._enqueue(source, destination, arrays.queue)
        return out

    def _load(self, library: Path) -> None:
        self._path = library
        self._idle_elsewhere: dict[object, list[GpuHandle]] = defaultdict(list)

    def _new_handle(self, queue: int | None = None) -> GpuHandle:
        return GpuHandle(self.target.gpu.api, self._path, self._parameters, queue)

    def _check(self, name: str, array: DeviceArray, image: Image) -> None:
        if (array.shape, array.dtype) != (wide_shape(image), self.op.dtype):
            wanted = f"{self.op.dtype} of shape {wide_shape(image)}"
            raise InputError(f"{name} is {array.dtype} of shape {array.shape}, but must be {wanted}")

    def _enqueue(self, source: DeviceArray, destination: DeviceArray, queue: Queue) -> None:
        idle: list[Any] = self._idle if queue.home is None else self._idle_elsewhere[queue.home]
        try:
            handle = idle.pop()
        except IndexError:
            handle = self._new_handle(queue.handle)
        try:
            status = handle.enqueue(source.memory, destination.memory, queue.handle)
        finally:
            idle.append(handle)
        if status == Status.BAD_ARGUMENT:
            raise InputError("x and out must start at multiples of 16 bytes on a GPU")
        if status:
            raise Status(status).error()
