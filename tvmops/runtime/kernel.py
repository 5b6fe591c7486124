"""Kernels that Python calls."""

from functools import partial
from typing import Any, Self, overload

import numpy as np

from tvmops import records, schedules
from tvmops.errors import DeviceError, InputError
from tvmops.graph.nodes import Graph, SingleOperator
from tvmops.library.compiler import choose_configs, refuse_options
from tvmops.library.status import Status, thread_count
from tvmops.ops import Image, ImageOperator, Operator
from tvmops.ops.arguments import Parameters, as_array, check_dtype, take_parameters, wide_shape
from tvmops.records.log import LogPath
from tvmops.records.lookup import Choice
from tvmops.runtime.arrays import new_storage, real_channels, storage_of
from tvmops.runtime.device_arrays import ARRAYS
from tvmops.runtime.model_network import ModelNetwork
from tvmops.runtime.native import address
from tvmops.runtime.network import Network
from tvmops.schedules import Config
from tvmops.targets import Target, get_target, local_model
from tvmops.targets.gpu import can_launch
from tvmops.targets.gpu_host import host_gpu
from tvmops.targets.gpu_presets import driven_by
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
    chosen, machine = get_target(target), host_machine()
    if isinstance(op, Graph):
        refuse_options(weights=weights, bias=bias, config=config)
        op.check_supported()
    if chosen.api and not can_launch(device := host_gpu(chosen.api), chosen.gpu):
        raise DeviceError(f"{device.model} cannot run target {chosen.name!r}; use tvmops.export for it")
    chosen, threads = driven_by(chosen, machine.target.arch), chosen.threads(thread_count(threads))
    if isinstance(op, Graph):
        choices = choose_configs(op, chosen, threads, log, local_model(chosen))
        return ModelNetwork(op, chosen, threads, choices, partial(build, target=chosen, threads=threads, log=log))
    parameters = take_parameters(op, weights, bias)
    return (Kernel if len(op.inputs) == 1 else _KernelOfSeveralInputs)(parameters, chosen, threads, log, config)


class Kernel(Network):
    """An operator with its weights, made by `build`: a network of one node. An image may have any size.

    `op`, `target`, `threads` and `config` say what was built, and `source` where the config came from.
    """

    def __init__(
        self, parameters: Parameters, target: Target, threads: int, log: LogPath | None, config: Config | None
    ) -> None:
        op = parameters.op
        if config is not None:
            schedules.check_config(op, target, config)
        choice = Choice(config, "given") if config else records.choose(op, target, threads, log, local_model(target))
        super().__init__(SingleOperator(op), target, threads, [choice], parameters.weights, parameters.bias)
        self.op, self.config, self.source = op, choice.config, choice.source
        self._parameters, self._log, self._forced = parameters, log, config
        self._resized: dict[tuple[int, int, int], Self] = {}
        x, (y, *more) = op.inputs[0], op.outputs
        is_plain = x.is_dense and y.is_dense and x.dtype == y.dtype and not more
        self._dtype, self._plain_shape = np.dtype(x.dtype), x.shape if is_plain else None
        self._output_shape, self._new_output = y.shape, self._new_outputs[0]

    def __call__(self, x: Any, out: Any = None, queue: Any = None) -> Any:  # type: ignore[override]
        """As for a network.

        With a channel stride, `x` and `out` may each be the wide array or, in the host's memory, its real channels.
        """
        dtype = self._dtype
        if type(x) is np.ndarray and x.shape == self._plain_shape and x.dtype is dtype and queue is None:
            y = self._new_output() if out is None else out
            try:
                is_plain = out is None or (type(y) is np.ndarray and y.shape == self._output_shape and y.dtype is dtype)
                if is_plain and not self._run([address(x, False), address(y, True)]):
                    return y
            except ValueError:
                pass  # strided or read-only; these, like misaligned and overlapping arrays, go the long way
        if not isinstance(self.op, ImageOperator):
            return super().__call__(x, out=out, queue=queue)
        if self._is_on_device([x], [out], queue):
            kernel = self._for_size(*self._size_of(ARRAYS[self.target.gpu.api](x, queue).take("x", x)))
            shapes = list(map(wide_shape, (kernel._image_op.input, kernel._image_op.output)))
            return kernel._enqueue([x], None if out is None else [out], queue, shapes)[0]
        result = self._call_with_any(as_array("x", x), None if out is None else as_array("out", out))
        return result if out is None else out

    @property
    def _image_op(self) -> ImageOperator:
        assert isinstance(self.op, ImageOperator)
        return self.op

    def _call_with_any(self, x: np.ndarray, out: np.ndarray | None) -> np.ndarray:
        op = self._image_op
        check_dtype("x", x, op.dtype)
        batch, height, width = self._size_of(x)
        output = op.output_for(op.input._replace(batch=batch, height=height, width=width))
        if out is not None:
            _check_output(out, output, op.dtype)
            out = real_channels(output, out)
        if batch == 0:
            return np.empty(output.shape, self._dtype)
        return self._for_size(batch, height, width)._run_on_views(real_channels(op.input, x), out)

    def _size_of(self, x: Any) -> tuple[int, int, int]:
        own = self._image_op.input
        if len(x.shape) == 4:
            extents = dict(zip(own.layout, x.shape, strict=True))
            if extents["C"] in (own.channels, own.channel_stride) and extents["H"] and extents["W"]:
                return extents["N"], extents["H"], extents["W"]
        others = f"or another batch, height and width with the same channels ({own.layout})"
        raise InputError(f"x has shape {x.shape}, but must have {_shapes_of(own)}, {others}")

    def _for_size(self, *size: int) -> Self:
        batch, height, width = size
        if size == self._image_op.input[:3]:
            return self
        kernel = self._resized.pop((batch, height, width), None)
        if kernel is None:
            op = self._image_op.resized(batch, height, width)
            config = self._forced if self._forced and schedules.is_legal(op, self.target, self._forced) else None
            kernel = type(self)(self._parameters._replace(op=op), self.target, self.threads, self._log, config)
        self._resized[batch, height, width] = kernel
        for least_recent in list(self._resized)[:-_KEPT_SHAPES]:
            self._resized.pop(least_recent, None)
        return kernel

    def _run_on_views(self, x: np.ndarray, out: np.ndarray | None) -> np.ndarray:
        image, output = self._image_op.input, self._image_op.output
        given = None if out is None else storage_of(output, out)
        destination = new_storage(output, self._dtype) if given is None else given
        source = storage_of(image, x)
        if source is None or np.may_share_memory(source, destination):
            source = new_storage(image, self._dtype)
            image.view(source)[...] = x
        if status := self._run([address(source, False), address(destination, True)]):
            raise Status(status).error()
        if out is None:
            return output.view(destination)
        if given is None:
            out[...] = output.view(destination)
        return out

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is built again, with the same config."""
        arguments = self._parameters, self.target, self.threads, self._log, self.config
        return type(self), arguments, {"source": self.source, "configs": self.configs, "_forced": self._forced}

    def __repr__(self) -> str:
        return f"<Kernel {self.op} for {self.target}, threads={self.threads}: {self.config}>"


def _shapes_of(image: Image) -> str:
    return str(image.shape) if image.is_dense else f"{image.shape} or {wide_shape(image)}"


class _KernelOfSeveralInputs(Kernel):
    __call__ = Network.__call__  # type: ignore[assignment]


def _check_output(out: np.ndarray, image: Image, dtype: str) -> None:
    if out.shape not in (image.shape, wide_shape(image)):
        raise InputError(f"out has shape {out.shape}, but must have {_shapes_of(image)}")
    check_dtype("out", out, dtype)
    if not out.flags.writeable:
        raise InputError("out is read-only, but must be writable")
