"""A made-up search space, compiler and device, so that the tuner's logic runs in milliseconds."""

import itertools
import random
import threading
import time
from concurrent.futures import Future

import pytest

from tvmops import Config, DeviceError, KernelCrash, reference, schedules, targets
from tvmops.runtime.devices.base import Device, LoadedKernel
from tvmops.tuning import tuner

SPACE = [
    Config(algorithm, pixels=pixels, vectors=vectors, order=order)
    for algorithm, pixels, vectors, order in itertools.product(("direct", "planar"), range(1, 9), range(1, 5), (0, 1))
]


def estimate(config):
    return 1 + abs(config["pixels"] - 6) / 6 + abs(config["vectors"] - 2) / 3


def describe(op, config):
    return {"estimate": op.flop * estimate(config), f"is_{config.algorithm}": 1, **dict(config.knobs)}


class World:
    """The estimate knows tiles, but not that order=1 and the planar algorithm are faster."""

    default = Config("direct", pixels=6, vectors=2, order=0)
    best = Config("planar", pixels=6, vectors=2, order=1)

    def __init__(self):
        self.space = sorted(SPACE, key=estimate)
        self.faults = {}  # config: "wrong", "unwritten", "crash" or an exception for the compiler to raise
        self.compiled = []
        self.noise = 0.0
        self.compile_seconds = 0.0
        self.board = lambda **options: Board(self, **options)

    def seconds(self, op, config):
        return op.flop * 1e-9 * estimate(config) * 0.8 ** config["order"] * 0.9 ** (config.algorithm == "planar")


class Pool:
    workers, directory = 2, None

    def __init__(self, world):
        self.world = world

    def call(self, build, op, target, config, **options):
        time.sleep(self.world.compile_seconds)
        self.world.compiled.append((op, config))
        future, fault = Future(), self.world.faults.get(config)
        future.set_exception(fault) if isinstance(fault, Exception) else future.set_result((op, config))
        return future

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


class Board(Device):
    model, cores = "board", 1

    def __init__(self, world, lifetime=None, farm=(), ending=None):
        self.world, self.lifetime, self.farm = world, lifetime, farm
        self.ending = ending or DeviceError("the board is gone")
        self.target, self.loads, self.threads = targets.get_target("cortex-a53"), 0, set()
        self.rng = random.Random(0)

    def replicas(self):
        return [self, *self.farm]

    def load(self, library, weights, bias, threads, guard=False):
        if self.loads == self.lifetime:
            raise self.ending
        self.loads += 1
        self.threads.add(threading.get_ident())
        time.sleep(0.0005)
        return Kernel(self, *library, weights, bias)

    def close(self):
        pass


class Kernel(LoadedKernel):
    def __init__(self, board, op, config, weights, bias):
        self.board, self.op, self.config, self.parameters = board, op, config, (weights, bias)
        self.fault = board.world.faults.get(config)

    def run(self, x, out, shape=None, timeout=600):
        if self.fault == "crash":
            raise KernelCrash("the kernel died")
        y = reference.compute(self.op, self.op.input.view(x), *self.parameters).ravel()
        written = len(y) // 2 if self.fault == "unwritten" else len(y)
        out[:written] = y[:written] + (self.fault == "wrong")
        return out

    def time(self, repeats, timeout=600):
        if self.fault == "late crash":
            raise KernelCrash("the kernel hung")
        world = self.board.world
        return world.seconds(self.op, self.config) * (1 + world.noise * self.board.rng.expovariate(1))

    def close(self):
        pass


@pytest.fixture
def world(monkeypatch):
    world = World()
    functions = {
        "configs": lambda *_: list(world.space),
        "default_config": lambda *_: world.default,
        "is_legal": lambda op, target, config: config in world.space,
        "version": lambda algorithm: 1,
        "features": lambda op, target, config, threads: describe(op, config),
    }
    for name, function in functions.items():
        monkeypatch.setattr(schedules, name, function)
    monkeypatch.setattr(tuner, "CompilePool", lambda: Pool(world))
    monkeypatch.setattr(tuner, "shipped_logs", list)
    return world
