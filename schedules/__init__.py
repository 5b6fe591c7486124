"""Algorithms, their legal configs, and their schedules. Listing configs does not import TVM."""

import itertools
import math
import random
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import TypeVar

from tvmops.errors import InputError
from tvmops.ops import Convolution, ConvTranspose2d, Operator
from tvmops.schedules.borrowed import BorrowedSpace
from tvmops.schedules.config import Config
from tvmops.schedules.cpu.channelwise.space import ChannelwiseSpace
from tvmops.schedules.cpu.direct.space import DirectSpace
from tvmops.schedules.cpu.dot.space import DotSpace
from tvmops.schedules.cpu.im2col.space import Im2ColSpace
from tvmops.schedules.cpu.planar.space import PlanarSpace
from tvmops.schedules.cpu.pooling.space import PoolingSpace
from tvmops.schedules.cpu.sparse.space import SparseSpace
from tvmops.schedules.cpu.transpose.space import TransposeSpace
from tvmops.schedules.cpu.winograd import streaming
from tvmops.schedules.cpu.winograd.space import WinogradSpace, allowed_amplification
from tvmops.schedules.generic.cpu.space import GenericCpuSpace
from tvmops.schedules.generic.gpu.space import GenericGpuSpace
from tvmops.schedules.gpu.depthwise.space import DepthwiseSpace
from tvmops.schedules.gpu.gather.space import GatherSpace
from tvmops.schedules.gpu.gemm.space import GemmSpace, TensorSpace, WarpgroupSpace
from tvmops.schedules.gpu.reduce.space import ReduceSpace
from tvmops.schedules.gpu.tiled.space import TiledSpace
from tvmops.schedules.phases.space import phased_spaces
from tvmops.schedules.space import Knobs, Space
from tvmops.schedules.trimmed.space import TrimmedSpace, without_idle_taps
from tvmops.targets import Target, get_target

__all__ = [
    "Config",
    "check_config",
    "configs",
    "default_config",
    "features",
    "in_network",
    "is_legal",
    "leaner_configs",
    "packing_like",
    "random_config",
    "register",
    "space_classes",
    "space_of",
    "version",
    "within_depth",
]

_SPACES: list[type[Space]] = [
    DirectSpace,
    ChannelwiseSpace,
    DotSpace,
    WinogradSpace,
    PlanarSpace,
    SparseSpace,
    PoolingSpace,
    Im2ColSpace,
    TransposeSpace,
    GenericCpuSpace,
    TiledSpace,
    GemmSpace,
    TensorSpace,
    WarpgroupSpace,
    DepthwiseSpace,
    ReduceSpace,
    GatherSpace,
    GenericGpuSpace,
]
SpaceClass = TypeVar("SpaceClass", bound=type[Space])


def register(kind: SpaceClass) -> SpaceClass:
    """Adds an algorithm from outside the package. Call it before the first use of an operator that it serves."""
    _SPACES.append(kind)
    return kind


def space_classes() -> tuple[type[Space], ...]:
    return tuple(_SPACES)


@lru_cache(maxsize=256)
def _spaces(op: Operator, target: Target) -> dict[str, Space]:
    form = op.tuning_form()
    kinds = [kind for kind in _SPACES if kind.runs_on_gpus == bool(target.api) and kind.applies(form, target)]
    spaces = [kind(form, target) for kind in kinds]
    if isinstance(form, ConvTranspose2d):
        spaces += phased_spaces(form, target, _spaces)
    own = {space.algorithm: space for space in spaces if all(space.groups)}
    if isinstance(form, Convolution) and (smaller := without_idle_taps(form)) != form:
        return {
            name: own[name] if lead.is_fallback else TrimmedSpace(form, lead, own)
            for name, lead in _spaces(smaller, target).items()
        }
    return own


def space_of(op: Operator, target: Target, config: Config) -> Space:
    return _spaces(op, target)[config.algorithm]


def configs(op: Operator, target: str | Target = "native", threads: int = 1) -> list[Config]:
    """Every legal config, best guess first. `threads` changes only their order."""
    if not isinstance(op, Operator):
        raise InputError(f"op is {op!r}, but must be an operator such as tvmops.Conv2d")
    target = get_target(target)
    default = default_config(op, target, threads)
    estimates = {
        Config(space.algorithm, **knobs): space.estimate(knobs, threads)
        for space in _spaces(op, target).values()
        for knobs in space
    }
    return sorted(estimates, key=lambda config: (config != default, estimates[config]))


def random_config(op: Operator, target: Target, rng: random.Random) -> Config:
    """An algorithm with few configs is drawn as often as one with thousands."""
    space = rng.choice(list(_spaces(op, target).values()))
    return Config(space.algorithm, **rng.choice(list(space)))


@lru_cache(maxsize=1024)
def default_config(op: Operator, target: Target, threads: int) -> Config:
    spaces = list(_spaces(op, target).values())
    fast = [space for space in spaces if not space.is_fallback]
    guesses = ((space, space.best_guess(threads)) for space in fast or spaces)
    space, knobs = min(guesses, key=lambda guess: guess[0].estimate(guess[1], threads))
    return Config(space.algorithm, **knobs)


def in_network(layers: Sequence[tuple[Operator, Config]], target: Target, threads: int) -> list[Config]:
    """The configs for layers that run one after another on a CPU, given the best of each when it runs alone."""
    if not streaming.outgrow_caches([(space_of(op, target, config), config) for op, config in layers]):
        return [config for _, config in layers]
    return [streaming.for_streamed_weights(_spaces(op, target), config, threads) for op, config in layers]


def within_depth(op: Operator, config: Config, depth: int, target: Target, threads: int) -> Config:
    """`config`, or the best guess that rounds little enough for a network with `depth` Winograd layers in a row."""

    def is_accurate(option: Config) -> bool:
        space = space_of(op, target, option)
        while isinstance(space, BorrowedSpace):
            space = space.lead
        if not (isinstance(space, WinogradSpace) and space.op.is_float):
            return True
        return space.amplification(option["height"], option["width"]) <= allowed_amplification(depth)

    return config if is_accurate(config) else next(filter(is_accurate, configs(op, target, threads)))


def leaner_configs(op: Operator, config: Config, target: Target, threads: int) -> dict[Config, float]:
    """Configs that may take less memory, with their estimated cycles: the best guess for each way to pack the weights,
    in as few tasks as suit and in as many as can be. None rounds more than `config` does."""

    def side_of(knobs: Knobs) -> tuple[int, int]:
        """Of a Winograd tile."""
        return knobs.get("height", 0), knobs.get("width", 0)

    def cost(space: Space, side: tuple[int, int], is_split: bool, knobs: Knobs) -> float:
        return space.estimate(knobs, threads) * 1e9 ** (side_of(knobs) != side) / space.work(knobs).tasks ** is_split

    found, (height, width) = {}, side_of(dict(config.knobs))
    for space in (space for space in _spaces(op, target).values() if not space.is_fallback):
        sides = (
            side for side in dict.fromkeys(map(side_of, space.groups[0])) if side[0] <= height and side[1] <= width
        )
        for side, is_split in itertools.product(sides, (False, True)):
            knobs = space.descend(partial(cost, space, side, is_split))
            found[Config(space.algorithm, **knobs)] = space.estimate(knobs, threads)
    return found


def packing_like(model: Config, op: Operator, config: Config, target: Target, threads: int) -> Config | None:
    """`config`, or else the best guess for `op`, that packs its weights as `model` does. There may be none."""
    space = _spaces(op, target).get(model.algorithm)
    if space is None or not space.packing_knobs:
        return config if config.algorithm == model.algorithm else None
    wanted = {name: model[name] for name in space.packing_knobs}.items()
    if config.algorithm == model.algorithm and wanted <= dict(config.knobs).items():
        return config
    knobs = space.descend(lambda knobs: space.estimate(knobs, threads) * 1e3 ** len(wanted - knobs.items()))
    return Config(model.algorithm, **knobs) if wanted <= knobs.items() else None


def is_legal(op: Operator, target: Target, config: Config) -> bool:
    space = _spaces(op, target).get(config.algorithm)
    return space is not None and dict(config.knobs) in space


def check_config(op: Operator, target: Target, config: Config) -> None:
    if not isinstance(config, Config) or not is_legal(op, target, config):
        raise InputError(f"config {config!r} is not legal for {op} on {target}; tvmops.configs lists those that are")


def version(algorithm: str) -> int | None:
    """The version of an algorithm's schedule, or None if there is no such algorithm."""
    return next((kind.version for kind in _SPACES if kind.algorithm == algorithm), None)


def features(op: Operator, target: Target, config: Config, threads: int) -> dict[str, float]:
    """What the cost model knows of a config: its knobs, its estimated cycles, and each kind of work's share of them."""
    space, knobs = space_of(op, target, config), dict(config.knobs)
    work = space.work(knobs)
    serial = space.cycles(work, 1)
    shares = {f"share_{name}": space.prices[name] * amount / serial for name, amount in work.amounts.items()}
    return {
        **{f"knob_{name}": float(value) for name, value in knobs.items()},
        **shares,
        f"is_{config.algorithm}": 1.0,
        "seams": work.seams / serial,
        "task_cycles": math.log2(serial / work.tasks),
        "tasks_per_thread": work.tasks / threads,
        "estimate": space.cycles(work, threads),
    }
