"""Kernels run on their caller's stack, which may have only 128 KB."""

import re

import pytest

from tvmops import Conv2d, DepthwiseConv2d, GlobalAvgPool, Im2Col, configs
from tvmops.backends import source_text
from tvmops.targets import get_target

LARGE = [
    Conv2d((4, 200, 300, 700), out_channels=900, kernel=3, padding=1, dtype="int8"),
    Conv2d((4, 700, 200, 300), out_channels=900, kernel=5, padding=1, layout="NCHW"),
    Conv2d((4, 200, 300, 2000), out_channels=2000, kernel=1, sparsity=0.8),
    Conv2d((4, 200, 300, 2000), out_channels=5, kernel=7),
    DepthwiseConv2d((4, 200, 300, 2000), kernel=9, padding="same", dtype="uint8"),
    Im2Col((1, 500, 100, 100), kernel=7, layout="NCHW"),
    GlobalAvgPool((4, 200, 300, 4000)),
]


@pytest.mark.parametrize("op", LARGE, ids=lambda op: f"{op.kind}-{op.dtype}")
@pytest.mark.slow
def test_frames_are_aligned_and_do_not_grow_with_the_layer(op):
    target = get_target("znver3")
    for config in {config.algorithm: config for config in reversed(configs(op, target))}.values():
        assembly = source_text(op, target, config, "asm")
        assert re.search(r"andq\s+\$-32, %rsp", assembly), "spills would follow the caller's alignment"
        assert max(map(int, re.findall(r"subq\s+\$(\d+), %rsp", assembly)), default=0) <= 16 << 10
