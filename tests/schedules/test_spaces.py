import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tvmops import Config, Conv2d, InputError, configs, schedules
from tvmops.ops.geometry import sweep
from tvmops.schedules.cpu.channelwise.space import tile_kinds
from tvmops.schedules.cpu.winograd.matrices import largest_size, transform
from tvmops.schedules.tile.tiling import Tiles
from tvmops.targets import PRESETS, get_target
from tvmops.testing import random_operator

OP = Conv2d((1, 14, 14, 32), out_channels=48, kernel=3, padding="same")


@given(st.integers(1, 200), st.integers(1, 16), st.integers(1, 9))
def test_blocks_of_tiles_cover_an_axis_and_share_no_element(extent, size, limit):
    tiles = Tiles(extent, min(size, extent))
    blocks = tiles.blocks(limit)
    covered = []
    for block in range(blocks.number):
        first, length = blocks.first(block), blocks.length(block)
        assert 1 <= length <= blocks.capacity
        covered += sorted({tiles.start(tile) + i for tile in range(first, first + length) for i in range(tiles.size)})
    assert covered == list(range(extent))


@given(
    st.integers(1, 40), st.integers(1, 7), st.integers(1, 3), st.integers(1, 3), st.integers(0, 6), st.integers(1, 8)
)
def test_kinds_of_tiles_cover_an_axis_and_know_their_padding(size, taps, stride, dilation, pad, tile):
    axis = sweep(size, taps, stride, dilation, (pad, 6 - pad), False)
    tile = min(tile, axis.outputs)
    kinds, covered = tile_kinds(axis, tile), []
    for kind in kinds:
        for first in (number * tile for number in kind.tiles):
            covered += range(first, first + kind.outputs)
            inside = [i for i in range(axis.span(kind.outputs)) if 0 <= axis.position(first, 0) + i < size]
            assert inside == list(kind.inside)
    assert covered == (list(range(axis.outputs)) if kinds else [])


@pytest.mark.parametrize("is_integer", [False, True])
@pytest.mark.parametrize("taps", range(1, 6))
def test_winograd_matrices_give_the_correlation(taps, is_integer):
    rng = np.random.default_rng(taps)
    for outputs in range(1, largest_size(is_integer) - taps + 2):
        matrices = transform(outputs, taps, is_integer)
        data, weights = rng.integers(-9, 10, matrices.size), rng.integers(-9, 10, taps)
        result = matrices.output @ ((matrices.weight @ weights) * (matrices.input @ data)) / matrices.scale
        np.testing.assert_allclose(result, np.correlate(data, weights), atol=1e-9)


@pytest.mark.parametrize("name", PRESETS)
def test_every_operator_has_a_legal_default_on_every_target(name):
    target, rng = get_target(name), np.random.default_rng(list(name.encode()))
    for _ in range(15):
        op = random_operator(rng)
        assert schedules.is_legal(op, target, schedules.default_config(op, target, int(rng.integers(1, 9))))


def test_threads_change_the_order_of_configs_but_not_the_set():
    one, four = configs(OP, threads=1), configs(OP, threads=4)
    assert one != four
    assert len(one) == len(four) == len(set(one) & set(four))
    assert one[0] == schedules.default_config(OP, get_target("native"), 1)


def test_winograd_is_left_out_on_request_and_where_it_would_be_inaccurate():
    def algorithms(op):
        return {config.algorithm for config in configs(op)} - {"generic"}

    assert algorithms(OP) == {"direct", "winograd"}
    assert algorithms(OP.replace(winograd=False)) == {"direct"}
    assert algorithms(OP.replace(padding=3)) == {"direct"}
    assert algorithms(Conv2d((1, 8, 8, 2048), out_channels=16, kernel=3, dtype="int8")) == {"direct"}


def test_an_illegal_config_is_named():
    knobs = dict(configs(OP.replace(winograd=False))[0].knobs)
    for config in Config("direct", **knobs | {"pixels": 99}), Config("direct", **knobs, extra=1), Config("magic"):
        with pytest.raises(InputError, match="not legal"):
            schedules.check_config(OP, get_target("native"), config)


def test_listing_configs_does_not_import_tvm():
    script = f"import sys; from tvmops import *; configs({OP!r}); sys.exit('tvm' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_network_too_large_for_the_caches_gets_lighter_winograd_tiles():
    op, target = Conv2d((1, 7, 7, 512), out_channels=512, kernel=3, padding=1), get_target("znver3")

    def area(config):
        return config["height"] * config["width"] if config.algorithm == "winograd" else 1

    heavy = max(configs(op, target), key=area)
    light, *_ = schedules.in_network([(op, heavy)] * 3, target, 1)
    assert area(light) < area(heavy)
    assert schedules.is_legal(op, target, light)
    small = configs(OP, target)[0]
    assert schedules.in_network([(OP, small)] * 3, target, 1) == [small] * 3
