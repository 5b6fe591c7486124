"""The most that fusing expand, depthwise and project by rows could gain, on one thread.

A fused block would run its three kernels on one band of rows after another, so that the wide tensor stays in cache.
This times such a band as a network of its own, and scales it to the whole image. That leaves out what a real fusion
would add: the rows that neighbouring bands share, and inputs and outputs that are not in the cache.
"""

import contextlib

import numpy as np

from tvmops import Conv2d, DepthwiseConv2d
from tvmops.bench.kernels import compare
from tvmops.graph.nodes import Graph, Node
from tvmops.graph.tensors import FLOAT32, Port, Tensor
from tvmops.runtime.loaded import load_network
from tvmops.testing.networks import random_inputs
from tvmops.tuning.site import open_site

# Size, input channels, wide channels, output channels, kernel, stride.
BLOCKS = {
    "MobileNetV2 block 2": (112, 16, 96, 24, 3, 2),
    "MobileNetV2 block 3": (56, 24, 144, 24, 3, 1),
    "MobileNetV2 block 5": (28, 32, 192, 32, 3, 1),
    "MobileNetV3-small block 2": (56, 16, 72, 24, 3, 2),
    "MobileNetV3-small block 3": (28, 24, 88, 24, 3, 1),
}
BAND_ROWS = (4, 8, 14)


def block(rows: int, size: int, channels: int, wide: int, outputs: int, kernel: int, stride: int) -> Graph:
    expand = Conv2d((1, rows, size, channels), out_channels=wide, kernel=1, activation="relu6")
    depthwise = DepthwiseConv2d(expand.output_shape, kernel=kernel, stride=stride, padding="same", activation="relu6")
    ops = [expand, depthwise, Conv2d(depthwise.output_shape, out_channels=outputs, kernel=1)]
    ports = [Port("", Tensor.new(view), FLOAT32) for view in (*expand.inputs, *(op.outputs[0] for op in ops))]
    nodes = [
        Node("", op, (source.tensor,), (result.tensor,), np.full(op.weight_shape, 0.1, "float32"))
        for op, source, result in zip(ops, ports, ports[1:], strict=False)
    ]
    return Graph(ports[:1], ports[-1:], nodes)


def main() -> None:
    print("| Block | Layer by layer, µs | Best bands, µs | Gain at most |\n|---|---|---|---|")
    with open_site(None, "native", 1) as site:
        for name, form in BLOCKS.items():
            heights = (form[0], *BAND_ROWS)
            with contextlib.ExitStack() as stack:
                timers = []
                for graph in (block(rows, *form) for rows in heights):
                    network = stack.enter_context(load_network(graph, site.device, site.target, 1))
                    network.run(random_inputs(graph))
                    timers.append(network.time)
                whole, *bands = (time * form[0] / rows for time, rows in zip(compare(timers, 2), heights, strict=True))
            print(f"| {name} | {whole * 1e6:.0f} | {min(bands) * 1e6:.0f} | {whole / min(bands):.2f}× |", flush=True)


if __name__ == "__main__":
    main()
