"""A convolution in PyTorch on a CUDA device, which is cuDNN wherever that is its fastest way."""

import contextlib
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch

from tvmops.bench.kernels import compare
from tvmops.bench.rivals.base import Declined, bias_or_zeros, transposed, weights_as
from tvmops.ops import Convolution
from tvmops.ops.geometry import ceil_div
from tvmops.testing.image_case import ImageCase
from tvmops.tuning.timing import Timer, warm_time

# Replaying a graph of so many calls leaves Python's time out. gpu/cuda.c times tvmops with as many.
_CALLS = 20
_CHOOSING_SECONDS = 0.005


def cudnn_timers(case: ImageCase) -> dict[str, Timer]:
    """Each is the best of both layouts, with cuDNN's own autotuning on.

    "cudnn" has bias and ReLU, fused or not. "cudnn_tf32" is the same with float32 inputs rounded to ten bits, which is
    PyTorch's default. "cudnn_bare" leaves out bias and ReLU, so it is what perfect fusion would give.
    """
    op = case.op
    if not (isinstance(op, Convolution) and op.is_float):
        raise Declined("PyTorch reaches cuDNN only for float convolutions")
    if not torch.cuda.is_available():
        raise Declined("this PyTorch has no CUDA")
    arrays = transposed(op.input.view(case.input), op.layout, "NCHW"), weights_as(op, case.weights, "OIHW")
    bias = torch.from_numpy(bias_or_zeros(op, case.bias)).cuda()
    # PyTorch pads both sides alike. The larger side gives as many outputs, or one more.
    window = (op.stride, (max(op.pads[::2]), max(op.pads[1::2])), op.dilation, op.group_count)
    layouts = [
        [torch.from_numpy(array).cuda().contiguous(memory_format=layout) for array in arrays]
        for layout in (torch.contiguous_format, torch.channels_last)
    ]
    whole = [partial(f, *pair, bias, *window) for pair in layouts for f in (_unfused, torch.cudnn_convolution_relu)]
    bare = [partial(torch.nn.functional.conv2d, *pair, None, *window) for pair in layouts]
    timers = {"cudnn": _fastest(whole, tf32=False), "cudnn_bare": _fastest(bare, tf32=False)}
    return timers | ({"cudnn_tf32": _fastest(whole, tf32=True)} if op.dtype == "float32" else {})


def _unfused(*arguments: Any) -> Any:
    return torch.nn.functional.conv2d(*arguments).relu_()


def _fastest(calls: Iterable[Callable[[], Any]], tf32: bool) -> Timer:
    use_tf32(tf32)
    return partial(warm_time, fastest_call(calls)[1])


def use_tf32(allowed: bool) -> None:
    """Also turns cuDNN's autotuning on."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = allowed


def fastest_call(calls: Iterable[Callable[[], Any]]) -> tuple[Callable[[], Any], Timer]:
    timers = {}
    for call in calls:
        with contextlib.suppress(RuntimeError):  # cuDNN does not fuse every layer
            timers[call] = graph_timer(call)
    if not timers:
        raise Declined("PyTorch cannot run this layer")
    seconds = compare(list(timers.values()), _CHOOSING_SECONDS * len(timers))
    return list(timers.items())[seconds.index(min(seconds))]


def graph_timer(call: Callable[[], Any], calls: int = _CALLS) -> Timer:
    """Replays a graph of so many `calls`."""
    call()  # autotunes, which a graph cannot record
    torch.cuda.synchronize()
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    # `torch.cuda.graph` would also empty the allocator's cache, which takes far longer than the timing.
    with torch.cuda.stream(stream):
        graph.capture_begin()
        try:
            for _ in range(calls):
                call()
        finally:
            graph.capture_end()

    # The default argument keeps alive the tensors that the graph reads.
    def timer(repeats: int, _tensors: object = call) -> float:
        replays = ceil_div(repeats, calls)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()
        start.record()
        for _ in range(replays):
            graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1e-3 / (replays * calls)

    return timer
