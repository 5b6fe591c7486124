"""A convolution with bias and ReLU in PyTorch on a CUDA device, which is cuDNN wherever that is its fastest way."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from tvmops.bench.kernels import compare
from tvmops.bench.rivals.base import Unsupported, bias_or_zeros, transposed, weights_as
from tvmops.ops import Convolution
from tvmops.testing.case import Case

# Replaying a graph of so many calls leaves Python's time out.
_CALLS = 20


def time_cudnn(case: Case, seconds: float) -> float:
    """The best of both layouts, fused and not, with cuDNN's own autotuning on. TF32 is off: it rounds the inputs."""
    op = case.op
    if not (isinstance(op, Convolution) and op.is_float):
        raise Unsupported("PyTorch reaches cuDNN only for float convolutions")
    if not torch.cuda.is_available():
        raise Unsupported("this PyTorch has no CUDA")
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    arrays = transposed(op.input.view(case.input), op.layout, "NCHW"), weights_as(op, case.weights, "OIHW")
    bias = torch.from_numpy(bias_or_zeros(op, case.bias)).cuda()
    # PyTorch pads both sides alike. The larger side gives as many outputs, or one more.
    window = (op.stride, (max(op.pads[::2]), max(op.pads[1::2])), op.dilation, op.group_count)
    timers = []
    for layout in (torch.contiguous_format, torch.channels_last):
        x, weights = (torch.from_numpy(array).cuda().contiguous(memory_format=layout) for array in arrays)
        timers.append(_graph_timer(partial(_unfused, x, weights, bias, *window)))
        with contextlib.suppress(RuntimeError):  # cuDNN does not fuse every layer
            timers.append(_graph_timer(partial(torch.cudnn_convolution_relu, x, weights, bias, *window)))
    return min(compare(timers, seconds * len(timers))) / _CALLS


def _unfused(*arguments: Any) -> Any:
    return torch.nn.functional.conv2d(*arguments).relu_()


def _graph_timer(call: Callable[[], Any]) -> Callable[[int], float]:
    call()  # autotunes, which a graph cannot record
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(_CALLS):
            call()

    # The default argument keeps alive the tensors that the graph reads.
    def timer(repeats: int, _tensors: object = call) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(repeats):
            graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1e-3 / repeats

    return timer
