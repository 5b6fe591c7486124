"""The convolutions of well-known image classifiers.

As in XNNPACK's benchmarks, each has SAME padding. A network's layers share one activation: clamps cost the same.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial

from tvmops.graph.layer import Layer
from tvmops.ops import Conv2d, DepthwiseConv2d, ImageOperator
from tvmops.ops.geometry import round_up

Shape = tuple[int, ...]  # NHWC
IMAGENET_INPUT = (1, 224, 224, 3)


class _Trace:
    """Counts the convolutions that a shape passes through."""

    def __init__(self, activation: str) -> None:
        self.activation = activation
        self.counts: Counter[ImageOperator] = Counter()

    def conv(self, x: Shape, filters: int, kernel: int | Shape = 1, stride: int = 1, groups: int = 1) -> Shape:
        return self._add(Conv2d, x, out_channels=filters, kernel=kernel, stride=stride, groups=groups)

    def depthwise(self, x: Shape, kernel: int = 3, stride: int = 1) -> Shape:
        return self._add(DepthwiseConv2d, x, kernel=kernel, stride=stride)

    def _add(self, kind: type[ImageOperator], x: Shape, **fields: object) -> Shape:
        op = kind(x, padding="same", activation=self.activation, **fields)
        self.counts[op] += 1
        return op.output_shape


def _max_pool(x: Shape, padding: str = "same") -> Shape:
    return DepthwiseConv2d(x, kernel=3, stride=2, padding=padding).output_shape


def _global_pool(x: Shape) -> Shape:
    return (x[0], 1, 1, x[3])


def _inverted_residual(net: _Trace, x: Shape, wide: int, filters: int, kernel: int, stride: int, gate: bool) -> Shape:
    x = net.depthwise(x if wide == x[3] else net.conv(x, wide), kernel, stride)
    if gate:  # squeeze and excite
        net.conv(net.conv(_global_pool(x), round_up(wide // 4, 8)), wide)
    return net.conv(x, filters)


def _mobilenet_v2(net: _Trace, x: Shape) -> None:
    x = net.conv(x, 32, 3, 2)
    stages = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)
    for expansion, filters, blocks, stride in stages:
        for block in range(blocks):
            x = _inverted_residual(net, x, expansion * x[3], filters, 3, 1 if block else stride, gate=False)
    net.conv(_global_pool(net.conv(x, 1280)), 1000)


def _mobilenet_v3_large(net: _Trace, x: Shape) -> None:
    x = net.conv(x, 16, 3, 2)
    stages = (
        ((16,), 16, 3, 1, False),
        ((64, 72), 24, 3, 2, False),
        ((72, 120, 120), 40, 5, 2, True),
        ((240, 200, 184, 184), 80, 3, 2, False),
        ((480, 672), 112, 3, 1, True),
        ((672, 960, 960), 160, 5, 2, True),
    )
    for widths, filters, kernel, stride, gate in stages:
        for block, wide in enumerate(widths):
            x = _inverted_residual(net, x, wide, filters, kernel, 1 if block else stride, gate)
    net.conv(net.conv(_global_pool(net.conv(x, 960)), 1280), 1001)


def _resnet(depths: Shape, bottleneck: bool, net: _Trace, x: Shape) -> None:
    x = _max_pool(net.conv(x, 64, 7, 2))
    for stage, blocks in enumerate(depths):
        width = 64 << stage
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            if bottleneck:
                y = net.conv(net.conv(net.conv(x, width), width, 3, stride), 4 * width)
            else:
                y = net.conv(net.conv(x, width, 3, stride), width, 3)
            x = y if y == x else net.conv(x, y[3], 1, stride)


def _squeezenet1_1(net: _Trace, x: Shape) -> None:
    x = net.conv(x, 64, 3, 2)
    for widths in (16, 16), (32, 32), (48, 48, 64, 64):
        x = _max_pool(x, "valid")
        for width in widths:
            squeezed = net.conv(x, width)
            x = (*x[:3], net.conv(squeezed, 4 * width)[3] + net.conv(squeezed, 4 * width, 3)[3])
    net.conv(x, 1000)


def _shufflenet_v1_g3(net: _Trace, x: Shape) -> None:
    x = _max_pool(net.conv(x, 24, 3, 2))
    for filters, blocks in (240, 4), (480, 8), (960, 4):
        # A stage's first unit halves the map and is joined to its pooled input. The very first has no groups.
        y = net.depthwise(net.conv(x, filters // 4, groups=1 if filters == 240 else 3), stride=2)
        x = (*net.conv(y, filters - x[3], groups=3)[:3], filters)
        for _ in range(blocks - 1):
            net.conv(net.depthwise(net.conv(x, filters // 4, groups=3)), filters, groups=3)


def _assorted(net: _Trace, _: Shape) -> None:
    """No network: the kinds of layer that the others lack."""
    net.conv((1, 56, 56, 128), 128, 3, groups=32)
    net.conv((1, 56, 56, 64), 64, 3, 2, groups=8)
    net.conv((1, 14, 14, 152), 152, 3, groups=19)
    net.conv((1, 28, 28, 32), 96, 5)
    net.conv((1, 27, 27, 96), 256, 5)
    net.conv((1, 17, 17, 192), 192, (7, 1))
    net.conv((1, 17, 17, 192), 224, (1, 7))
    net.depthwise((1, 56, 56, 96), 7)
    net.conv((1, 19, 33, 23), 19, 3)
    net.depthwise((1, 28, 28, 116))
    net.conv((1, 56, 56, 24), 58)


NETWORKS: dict[str, tuple[Callable[[_Trace, Shape], None], str]] = {
    "mobilenet_v2": (_mobilenet_v2, "relu6"),
    "mobilenet_v3_large": (_mobilenet_v3_large, "relu"),
    "resnet18": (partial(_resnet, (2, 2, 2, 2), False), "relu"),
    "resnet50": (partial(_resnet, (3, 4, 6, 3), True), "relu"),
    "squeezenet1_1": (_squeezenet1_1, "relu"),
    "shufflenet_v1_g3": (_shufflenet_v1_g3, "relu"),
    "assorted": (_assorted, "relu"),
}


def network_layers(name: str, input_shape: Shape = IMAGENET_INPUT) -> list[Layer]:
    """The distinct convolutions of a network in float32 NHWC, in order of first use."""
    architecture, activation = NETWORKS[name]
    net = _Trace(activation)
    architecture(net, input_shape)
    return [Layer(f"{name}_{index}", op, repeats) for index, (op, repeats) in enumerate(net.counts.items())]
