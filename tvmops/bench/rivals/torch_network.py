"""A float model in PyTorch, built from its graph."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from tvmops.bench.rivals.base import bias_or_zeros, weights_as
from tvmops.bench.rivals.cudnn import fastest_call
from tvmops.bench.rivals.torch_layers import with_layers_gathered
from tvmops.bench.rivals.torch_operators import (
    Function,
    Tensor,
    activation_of,
    as_nchw,
    from_nchw,
    function_of,
    lacking,
    padding_of,
)
from tvmops.graph.nodes import Graph, Node
from tvmops.ops import Activated, Activation, AnyConvolution, Convolution, ConvTranspose2d

# Of the largest output. Two ways to compute a layer differ by less, even in float16.
_SAME_RESULT = 0.02


class Settings(NamedTuple):
    device: str
    dtype: str  # of all weights and inner tensors
    channels_last: bool

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(np.array(values)).to(self.device, getattr(torch, self.dtype))

    def image(self, x: Tensor) -> Tensor:
        """Copies only what does not yet lie in the chosen order."""
        return x.contiguous(memory_format=torch.channels_last if self.channels_last else torch.contiguous_format)


class TorchNetwork:
    """`graph` is a model as it was read. Calls take and give tensors with the model's own layouts and dtypes.

    On a CUDA device, the first call picks the fastest way to compute each convolution.
    """

    def __init__(self, graph: Graph, settings: Settings) -> None:
        self._graph, self._settings = with_layers_gathered(graph), settings
        nodes = self._graph.nodes
        for node in nodes:
            for x in (*node.inputs, *node.outputs):
                if not x.dtype.startswith("float"):
                    raise lacking(f"{node.op.kind} of {x.dtype}")
        self._functions = list(map(self._function, nodes))
        self._constants = {x: settings.tensor(x.data) for node in nodes for x in node.inputs if x.data is not None}
        self._last_reader = {x: index for index, node in enumerate(nodes) for x in node.inputs}
        self._last_reader |= {port.tensor: len(nodes) for port in graph.outputs}

    def _function(self, node: Node) -> Function:
        if isinstance(node.op, AnyConvolution):
            return _Convolution(node, node.op, self._settings)
        function = function_of(node.op)
        activate = activation_of(node.op.activation if isinstance(node.op, Activated) else None)
        return lambda *inputs: activate(function(*inputs))

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        graph, dtype = self._graph, getattr(torch, self._settings.dtype)
        values = self._constants | {port.tensor: x.to(dtype) for port, x in zip(graph.inputs, inputs, strict=True)}
        for index, (node, function) in enumerate(zip(graph.nodes, self._functions, strict=True)):
            values[node.outputs[0]] = function(*(values[x] for x in node.inputs))
            # Their memory is then used again, as in a module's `forward`.
            for x in set(node.inputs):
                if self._last_reader[x] == index:
                    del values[x]
        return [values[y.tensor].to(getattr(torch, y.number.dtype)).contiguous() for y in graph.outputs]


class _Convolution:
    """With its bias, perhaps a residual, and its activation."""

    def __init__(self, node: Node, op: AnyConvolution, settings: Settings) -> None:
        self._op, self._settings, self._activate = op, settings, activation_of(op.activation)
        weights = weights_as(op, node.weights, "OIHW")
        if isinstance(op, ConvTranspose2d):
            by_group = weights.reshape(op.groups, op.group_outputs, op.group_inputs, *op.kernel)
            weights = by_group.swapaxes(1, 2).reshape(-1, op.group_outputs, *op.kernel)
        self._weights = settings.image(settings.tensor(weights))
        self._bias = settings.tensor(bias_or_zeros(op, node.bias))
        self._ways = self._all_ways()

    def _all_ways(self) -> list[Function]:
        """Each takes the input and any residual, in NCHW. The first is the plain one."""
        op, image, parameters = self._op, self._settings.image, (self._weights, self._bias)
        if isinstance(op, ConvTranspose2d):
            return [partial(self._unfused, lambda x: _transposed_convolution(op, image(x), *parameters))]
        assert isinstance(op, Convolution)
        (pad, padding), (weights, bias) = padding_of(op, 0), parameters
        window = op.stride, padding, op.dilation, op.group_count

        def fused(x: Tensor, *residual: Tensor) -> Tensor:
            if residual:
                return torch.cudnn_convolution_add_relu(image(pad(x)), weights, image(*residual), 1, bias, *window)
            return torch.cudnn_convolution_relu(image(pad(x)), weights, bias, *window)

        def linear(x: Tensor) -> Tensor:
            return as_nchw(functional.linear(from_nchw(x, "NHWC"), weights.flatten(1), bias), "NHWC")

        ways: list[Function] = [
            partial(self._unfused, lambda x: functional.conv2d(image(pad(x)), *parameters, *window))
        ]
        keeps_order = self._settings.channels_last or 1 in (op.input.height, op.input.width)
        if op.is_pointwise and op.group_count == 1 and keeps_order:
            ways.append(partial(self._unfused, linear))
        return ways + [fused] * (op.activation == Activation("relu"))

    def _unfused(self, convolve: Function, x: Tensor, *residual: Tensor) -> Tensor:
        y = convolve(x)
        return self._activate(y.add_(*residual) if residual else y)

    def __call__(self, x: Tensor, *residual: Tensor) -> Tensor:
        layout = self._op.output.layout
        inputs = [as_nchw(x, self._op.layout), *(as_nchw(other, layout) for other in residual)]
        if len(self._ways) > 1:
            ways: dict[Callable[[], Tensor], Function] = {partial(way, *inputs): way for way in self._ways}
            right = _that_agree(list(ways))
            self._ways = [ways[fastest_call(right)[0] if x.is_cuda and len(right) > 1 else right[-1]]]
            # Each graph that was timed had a pool of its own, and no later recording could free them.
            torch.cuda.empty_cache()
        return from_nchw(self._ways[0](*inputs), layout)


def _that_agree(calls: Sequence[Callable[[], Tensor]]) -> list[Callable[[], Tensor]]:
    """The first, and those that run and give its result."""
    expected, right = calls[0](), [calls[0]]
    for call in calls[1:]:
        with contextlib.suppress(RuntimeError):
            if (call() - expected).abs().max() <= _SAME_RESULT * expected.abs().max():
                right.append(call)
    return right


def _transposed_convolution(op: ConvTranspose2d, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    """PyTorch cuts both sides alike and then adds to the end, so a longer cut at the end is left to a slice."""
    rows, columns = op.spreads
    added = [max(axis.before - axis.after, 0) for axis in (rows, columns)]
    window = op.stride, (rows.before, columns.before), added, op.groups, op.dilation
    return functional.conv_transpose2d(x, weights, bias, *window)[:, :, : op.output.height, : op.output.width]
