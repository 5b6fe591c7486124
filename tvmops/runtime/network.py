"""Networks that Python calls, and networks on a device."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tvmops.codegen.network import build_network, choose_configs
from tvmops.codegen.network_table import flat_layout
from tvmops.codegen.status import Status
from tvmops.codegen.toolchain import Compiler
from tvmops.codegen.weights import as_array, check_dtype
from tvmops.errors import InputError
from tvmops.ops.graph import Graph, Port
from tvmops.records.log import LogPath
from tvmops.runtime.arrays import new_array
from tvmops.runtime.devices.base import Device, LoadedKernel
from tvmops.runtime.native import Handle, Library, address
from tvmops.targets import Target
from tvmops.targets.host import host_machine

_BYTE = np.dtype("uint8")


class _Side:
    """A network's inputs, or its outputs, in one flat buffer of bytes."""

    def __init__(self, ports: Sequence[Port]) -> None:
        self.ports, (self._offsets, self.size) = ports, flat_layout(ports)

    def new(self) -> np.ndarray:
        return new_array((self.size,), _BYTE, self.size)

    def views(self, flat: np.ndarray) -> list[np.ndarray]:
        return [np.ndarray(p.shape, p.number.dtype, flat, at) for p, at in zip(self.ports, self._offsets, strict=True)]

    def checked(self, values: Sequence[Any], what: str) -> list[np.ndarray]:
        if len(values) != len(self.ports):
            names = [port.name for port in self.ports]
            raise InputError(f"{len(values)} {what}s were given, but the model has {len(names)}: {names}")
        arrays = []
        for port, value in zip(self.ports, values, strict=True):
            arrays.append(array := as_array(what, value))
            if array.shape != port.shape:
                raise InputError(f"{what} {port.name!r} has shape {array.shape}, but must have {port.shape}")
            if array.dtype != port.number.dtype:
                check_dtype(f"{what} {port.name!r}", array, port.number.dtype)
        return arrays

    def flat(self, inputs: Sequence[Any]) -> np.ndarray:
        """Without a copy if there is one input, and it is contiguous and aligned."""
        arrays = self.checked(inputs, "input")
        if len(arrays) == 1 and arrays[0].flags.c_contiguous and arrays[0].flags.aligned:
            return arrays[0]
        flat = self.new()
        for view, array in zip(self.views(flat), arrays, strict=True):
            view[...] = array
        return flat


class Network:
    """A model with its weights, made by `build`. Several threads may call it at once.

    `inputs` and `outputs` describe its tensors. `configs` has the config of each of the model's nodes, and its source.
    """

    def __init__(self, graph: Graph, target: Target, threads: int, log: LogPath | None) -> None:
        graph.check_supported()
        self.inputs, self.outputs, self.target, self.threads = graph.inputs, graph.outputs, target, threads
        self.configs = choose_configs(graph, target, threads, log, host_machine().model)
        self._library = Library(build_network(graph, target, self.configs))
        self._sources, self._results = _Side(graph.inputs), _Side(graph.outputs)
        # A list's pop and append are atomic, so calls need no lock.
        self._idle = [Handle(self._library, None, None, threads)]

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        """The output, or a tuple of them, written into `out` if that is given. All are NumPy or DLPack arrays."""
        source, flat = self._sources.flat(inputs), self._results.new()
        given = (
            None if out is None else self._results.checked(out if isinstance(out, tuple | list) else [out], "output")
        )
        if given and not all(array.flags.writeable for array in given):
            raise InputError("out is read-only, but must be writable")
        try:
            handle = self._idle.pop()
        except IndexError:
            handle = Handle(self._library, None, None, self.threads)
        try:
            if status := handle.run(address(source, False), address(flat, True)):
                raise Status(status).error()
        finally:
            self._idle.append(handle)
        results = self._results.views(flat)
        if given is None:
            return results[0] if len(results) == 1 else tuple(results)
        for array, result in zip(given, results, strict=True):
            array[...] = result
        return out

    def __repr__(self) -> str:
        return f"<Network of {len(self.configs)} layers for {self.target}, threads={self.threads}>"


class LoadedNetwork:
    """Get one from `load_network`."""

    def __init__(self, inputs: Sequence[Port], outputs: Sequence[Port], kernel: LoadedKernel) -> None:
        self._sources, self._results, self._kernel = _Side(inputs), _Side(outputs), kernel
        self.time = kernel.time

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """An output that is not written stays NaN, or -1 or 255."""
        source = self._sources.flat(inputs).reshape(-1).view(_BYTE)
        return self._results.views(self._kernel.run(source, np.full(self._results.size, 255, _BYTE)))


@contextlib.contextmanager
def load_network(
    graph: Graph,
    device: Device,
    target: Target,
    threads: int,
    log: LogPath | None = None,
    cc: Compiler = None,
    guard: bool = False,
) -> Iterator[LoadedNetwork]:
    library = build_network(graph, target, choose_configs(graph, target, threads, log, device.model), cc)
    with device.load(library, None, None, threads, guard) as kernel:
        yield LoadedNetwork(graph.inputs, graph.outputs, kernel)
