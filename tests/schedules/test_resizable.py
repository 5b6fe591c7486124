"""A resizable kernel has a second path for images that are smaller than its tiles."""

import pytest

from tvmops import Conv2d, DepthwiseConv2d, GlobalAvgPool, Im2Col, configs
from tvmops.testing import tester_for

OPERATORS = [
    Conv2d((1, 9, 20, 12), out_channels=20, kernel=3, padding="same"),
    Conv2d((1, 12, 9, 20), out_channels=20, kernel=1, layout="NCHW", sparsity=0.8),
    DepthwiseConv2d((1, 9, 20, 12), kernel=5, stride=2, padding="same", dtype="uint8"),
    Im2Col((1, 6, 9, 20), kernel=3, padding=1, layout="NCHW", dtype="float16"),
    GlobalAvgPool((1, 9, 7, 7), layout="NCHW"),
]


@pytest.mark.parametrize("op", OPERATORS, ids=lambda op: op.kind)
def test_each_algorithm_follows_the_shape(op):
    for config in {config.algorithm: config for config in reversed(configs(op))}.values():
        tester_for(op, next_shapes=[(2, 13, 37), (1, 2, 3), (3, 1, 1)]).test(config=config)
