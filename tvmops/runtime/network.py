"""Graphs that Python calls."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tvmops.errors import DeviceError, InputError
from tvmops.graph.nodes import Graph
from tvmops.library.compiler import Request
from tvmops.library.loadable import library_for
from tvmops.library.status import Status
from tvmops.records.lookup import Choice
from tvmops.runtime.arrays import new_array
from tvmops.runtime.device_arrays import ARRAYS
from tvmops.runtime.native import GpuHandle, Handle, Library, address
from tvmops.runtime.ports import check_count, checked_arrays
from tvmops.targets import Target
from tvmops.targets.host import host_machine


class Network:
    """A model with its weights, made by `build`. Several threads may call it at once.

    `inputs` and `outputs` describe its tensors. `configs` has the config of each of the model's nodes, and its source.
    """

    def __init__(
        self,
        graph: Graph,
        target: Target,
        threads: int,
        choices: Sequence[Choice],
        weights: np.ndarray | None = None,
        bias: np.ndarray | None = None,
    ) -> None:
        self.inputs, self.outputs, self.target, self.threads = graph.inputs, graph.outputs, target, threads
        self.configs, self._weights, self._has_gaps = list(choices), (weights, bias), graph.has_gaps
        if not (target.api or host_machine().can_run(target)):
            raise DeviceError(
                f"this machine ({host_machine().target}) cannot run target {target.name!r}; use tvmops.export for it"
            )
        self._library = Library(library_for(Request(graph, target, [choice.config for choice in choices])))
        self._new_outputs = [
            partial(new_array, y.shape, np.dtype(y.number.dtype), y.buffer.nbytes) for y in self.outputs
        ]
        # A list's pop and append are atomic, so calls need no lock, and a fork cannot leave one held.
        self._idle = [self._new_handle()]
        self._idle_elsewhere: dict[object, list[Handle]] = defaultdict(list)

    def __call__(self, *inputs: Any, out: Any = None, queue: Any = None) -> Any:
        """The output, or a tuple of them, written into `out` if that is given. All are NumPy or DLPack arrays.

        For a GPU, arrays in the host's memory are copied in and out, and the call waits. Device arrays are used in
        place: the work is enqueued on `queue`, a pyopencl queue or a CUDA stream, which defaults to the first array's
        own. They must be contiguous.
        """
        given = None if out is None else out if isinstance(out, tuple | list) else [out]
        if self._is_on_device(inputs, given or (), queue):
            results = self._enqueue(inputs, given, queue, [port.shape for port in (*self.inputs, *self.outputs)])
        else:
            results = self._run_on_arrays(checked_arrays("input", self.inputs, inputs), given)
        return out if out is not None else results[0] if len(results) == 1 else tuple(results)

    def _run_on_arrays(self, inputs: Sequence[np.ndarray], out: Sequence[Any] | None) -> list[np.ndarray]:
        sources = [x if x.flags.c_contiguous and x.flags.aligned else x.copy() for x in inputs]
        given = None if out is None else checked_arrays("output", self.outputs, out)
        if given and not all(array.flags.writeable for array in given):
            raise InputError("out is read-only, but must be writable")
        pointers = [address(x, False) for x in sources]
        # Arrays that are strided, misaligned or overlapping get their results by a copy.
        if given and all(y.flags.c_contiguous for y in given) and not self._run([*pointers, *map(address, given)]):
            return given
        results = [new() for new in self._new_outputs]
        if status := self._run([*pointers, *map(address, results)]):
            raise Status(status).error()
        for array, result in zip(given or (), results, strict=False):
            array[...] = result
        return results

    def _new_handle(self, queue: int | None = None) -> Handle:
        if not self.target.api:
            return Handle(self._library, *self._weights, self.threads)
        return GpuHandle(self._library, *self._weights, self.target.api, self._has_gaps, queue)

    def _run(self, pointers: list[Any]) -> int:
        try:
            handle = self._idle.pop()
        except IndexError:
            handle = self._new_handle()
        try:
            return handle.run(pointers)
        finally:
            self._idle.append(handle)

    def _is_on_device(self, inputs: Sequence[Any], outputs: Sequence[Any], queue: Any) -> bool:
        if not self.target.api and queue is None:
            return False
        owned = [bool(self.target.api and ARRAYS[self.target.api].owns(x)) for x in (*inputs, *outputs)]
        if inputs and not owned[0] and (queue is not None or any(owned)):
            raise InputError("the input is in the host's memory, so all arrays must be, and there is no queue to name")
        return any(owned)

    def _enqueue(
        self, inputs: Sequence[Any], out: Sequence[Any] | None, queue: Any, shapes: Sequence[tuple[int, ...]]
    ) -> Sequence[Any]:
        """`shapes` are those that the inputs and then the outputs must have."""
        check_count("input", self.inputs, inputs)
        arrays, ports = ARRAYS[self.target.gpu.api](inputs[0], queue), [*self.inputs, *self.outputs]
        if out is None:
            wanted = zip(self.outputs, shapes[len(inputs) :], strict=True)
            out = [arrays.new(inputs[0], shape, port.number.dtype) for port, shape in wanted]
        check_count("output", self.outputs, out)
        names = [{"input": "x", "output": "out"}.get(port.name, port.name) for port in ports]
        taken = list(map(arrays.take, names, [*inputs, *out]))
        for name, array, port, shape in zip(names, taken, ports, shapes, strict=True):
            if (array.shape, array.dtype) != (shape, port.number.dtype):
                problem = f"{name} is {array.dtype} of shape {array.shape}"
                raise InputError(f"{problem}, but must be {port.number.dtype} of shape {shape}")
        idle: list[Any] = self._idle if arrays.queue.home is None else self._idle_elsewhere[arrays.queue.home]
        with arrays.ordered(inputs, out):
            try:
                handle = idle.pop()
            except IndexError:
                handle = self._new_handle(arrays.queue.handle)
            try:
                status = handle.enqueue([array.memory for array in taken], arrays.queue.handle)
            finally:
                idle.append(handle)
        if status == Status.BAD_ARGUMENT:
            raise InputError("inputs and outputs must start at multiples of 16 bytes on a GPU")
        if status:
            raise Status(status).error()
        return out

    def __repr__(self) -> str:
        return f"<Network of {len(self.configs)} layers for {self.target}, threads={self.threads}>"
