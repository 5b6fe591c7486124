"""Kernels that Python calls."""

import math
from pathlib import Path
from typing import Any, Self, overload

import numpy as np

from tvmops import records, schedules
from tvmops.codegen.library import build_library
from tvmops.codegen.network import refuse_options
from tvmops.codegen.status import Status, thread_count
from tvmops.codegen.weights import Parameters, as_array, check_dtype, take_parameters, wide_shape
from tvmops.errors import DeviceError, InputError
from tvmops.ops import Image, Operator
from tvmops.ops.graph import Graph
from tvmops.records.log import LogPath
from tvmops.runtime.arrays import new_array, new_storage, real_channels, storage_of
from tvmops.runtime.native import Handle, Library, address
from tvmops.runtime.network import Network
from tvmops.schedules import Config
from tvmops.targets import GpuTarget, Target, get_target, local_model
from tvmops.targets.gpu import can_launch
from tvmops.targets.gpu_host import host_gpu
from tvmops.targets.host import host_machine

# Each holds its own packed weights, so a stream of ever new shapes must not keep them all.
_KEPT_SHAPES = 16


@overload
def build(op: Operator, weights: Any = None, bias: Any = None, **options: Any) -> "Kernel": ...
@overload
def build(op: Graph, **options: Any) -> Network: ...
def build(  # type: ignore[misc]
    op: Operator | Graph,
    weights: Any = None,
    bias: Any = None,
    *,
    target: str | Target = "native",
    threads: int | None = None,
    log: LogPath | None = None,
    config: Config | None = None,
) -> "Kernel | Network":
    """Compiles `op`, an operator or a model, or finds it in the cache, and packs a copy of the weights.

    The config is `config`, or else the best in `log`, the best in the shipped logs, or the default.
    `threads` defaults to the cores that this process may use.
    """
    cpu, machine = get_target(target), host_machine()
    if isinstance(cpu, GpuTarget) and not isinstance(op, Graph):
        from tvmops.runtime.gpu_kernel import GpuKernel

        if not can_launch(device := host_gpu(cpu.gpu.api), cpu.gpu):
            raise DeviceError(f"{device.model} cannot run target {cpu.name!r}; use tvmops.export for it")
        return GpuKernel(take_parameters(op, weights, bias), cpu.driven_by(machine.target.arch), 1, log, config)
    if not (machine.can_run(cpu) or isinstance(cpu, GpuTarget)):
        raise DeviceError(f"this machine ({machine.target}) cannot run target {cpu.name!r}; use tvmops.export for it")
    if isinstance(op, Graph):
        refuse_options(weights=weights, bias=bias, config=config)
        return Network(op, cpu, thread_count(threads), log)
    return Kernel(take_parameters(op, weights, bias), cpu, thread_count(threads), log, config)


class Kernel:
    """An operator with its weights, made by `build`. Several threads may call it at once.

    `op`, `target`, `threads` and `config` say what was built, and `source` where the config came from.
    """

    def __init__(
        self, parameters: Parameters, target: Target, threads: int, log: LogPath | None, config: Config | None
    ) -> None:
        op = parameters.op
        self.op, self.target, self.threads = op, target, threads
        self._parameters, self._log, self._forced = parameters, log, config
        if config is None:
            choice = records.choose(op, target, threads, log, local_model(target))
            self.config, self.source = choice.config, choice.source
        else:
            schedules.check_config(op, target, config)
            self.config, self.source = config, "given"
        self._load(build_library(op, target, self.config))
        # A list's pop and append are atomic, so calls need no lock, and a fork cannot leave one held.
        self._idle = [self._new_handle()]
        self._resized: dict[tuple[int, int, int], Self] = {}
        self._dtype = np.dtype(op.dtype)
        self._plain_shape = op.input_shape if op.input.is_dense and op.output.is_dense else None
        self._output_shape = op.output_shape
        self._output_bytes = math.prod(op.output_shape) * self._dtype.itemsize

    def __call__(self, x: Any, out: Any = None) -> Any:
        """The output for `x`, written into `out` if that is given. Both are NumPy or DLPack arrays.

        With a channel stride, each may be the wide array or only its real channels.
        """
        dtype = self._dtype
        if type(x) is np.ndarray and x.shape == self._plain_shape and x.dtype is dtype:
            y = new_array(self._output_shape, dtype, self._output_bytes) if out is None else out
            try:
                is_plain = out is None or (type(y) is np.ndarray and y.shape == self._output_shape and y.dtype is dtype)
                if is_plain and not self._run(address(x, False), address(y, True)):
                    return y
            except ValueError:
                pass  # strided or read-only; these, like misaligned and overlapping arrays, go the long way
        result = self._call_with_any(as_array("x", x), None if out is None else as_array("out", out))
        return result if out is None else out

    def _load(self, library: Path) -> None:
        self._library = Library(library)

    def _new_handle(self) -> Any:
        return Handle(self._library, self._parameters.weights, self._parameters.bias, self.threads)

    def _run(self, source: object, destination: object) -> int:
        try:
            handle = self._idle.pop()
        except IndexError:
            handle = self._new_handle()
        try:
            return handle.run(source, destination)
        finally:
            self._idle.append(handle)

    def _call_with_any(self, x: np.ndarray, out: np.ndarray | None) -> np.ndarray:
        check_dtype("x", x, self.op.dtype)
        batch, height, width = self._size_of(x)
        own = self.op.input
        is_own = (batch, height, width) == (own.batch, own.height, own.width)
        output = self.op.output if is_own else self.op.output_for(own._replace(batch=batch, height=height, width=width))
        if out is not None:
            _check_output(out, output, self.op.dtype)
            out = real_channels(output, out)
        if batch == 0:
            return np.empty(output.shape, self._dtype)
        kernel = self if is_own else self._for_size(batch, height, width)
        return kernel._run_on_views(real_channels(own, x), out)

    def _size_of(self, x: Any) -> tuple[int, int, int]:
        own = self.op.input
        if x.ndim == 4:
            extents = dict(zip(own.layout, x.shape, strict=True))
            if extents["C"] in (own.channels, own.channel_stride) and extents["H"] and extents["W"]:
                return extents["N"], extents["H"], extents["W"]
        others = f"or another batch, height and width with the same channels ({own.layout})"
        raise InputError(f"x has shape {x.shape}, but must have {_shapes_of(own)}, {others}")

    def _for_size(self, *size: int) -> Self:
        batch, height, width = size
        kernel = self._resized.pop((batch, height, width), None)
        if kernel is None:
            op = self.op.resized(batch, height, width)
            config = self._forced if self._forced and schedules.is_legal(op, self.target, self._forced) else None
            kernel = type(self)(self._parameters._replace(op=op), self.target, self.threads, self._log, config)
        self._resized[batch, height, width] = kernel
        for least_recent in list(self._resized)[:-_KEPT_SHAPES]:
            self._resized.pop(least_recent, None)
        return kernel

    def _run_on_views(self, x: np.ndarray, out: np.ndarray | None) -> np.ndarray:
        image, output = self.op.input, self.op.output
        given = None if out is None else storage_of(output, out)
        destination = new_storage(output, self._dtype) if given is None else given
        source = storage_of(image, x)
        if source is None or np.may_share_memory(source, destination):
            source = new_storage(image, self._dtype)
            image.view(source)[...] = x
        if status := self._run(address(source, False), address(destination, True)):
            raise Status(status).error()
        if out is None:
            return output.view(destination)
        if given is None:
            out[...] = output.view(destination)
        return out

    def __repr__(self) -> str:
        return f"<Kernel {self.op} for {self.target}, threads={self.threads}: {self.config}>"


def _shapes_of(image: Image) -> str:
    return str(image.shape) if image.is_dense else f"{image.shape} or {wide_shape(image)}"


def _check_output(out: np.ndarray, image: Image, dtype: str) -> None:
    if out.shape not in (image.shape, wide_shape(image)):
        raise InputError(f"out has shape {out.shape}, but must have {_shapes_of(image)}")
    check_dtype("out", out, dtype)
    if not out.flags.writeable:
        raise InputError("out is read-only, but must be writable")
