"""What a bundle holds beside its libraries. A layer's data are not shipped, but drawn again from seeds."""

from typing import NamedTuple

from tvmops.bench.contenders import Contest
from tvmops.graph.layer import Layer
from tvmops.graph.tensors import Port
from tvmops.ops import ImageOperator
from tvmops.schedules import Config
from tvmops.targets import Target
from tvmops.testing.fills import Fill
from tvmops.testing.image_case import ImageCase

PLAN_FILE, RUNNER_FILE = "plan.pickle", "runner"
RESULTS_FORMAT = 1


class Kernels(NamedTuple):
    """Libraries for one operator, by their names in the bundle, and the cases that they must pass."""

    op: ImageOperator
    libraries: dict[Config, str]
    draws: list[tuple[int, Fill, bool]]  # a seed, a fill, and whether there is a bias

    def cases(self) -> list[ImageCase]:
        return [ImageCase(self.op, seed, fill, has_bias=has_bias) for seed, fill, has_bias in self.draws]


class Check(NamedTuple):
    name: str
    kernels: list[Kernels]


class Timing(NamedTuple):
    """The first library is timed, or with `source` empty, the fastest of them."""

    layer: Layer
    kernels: Kernels
    source: str = ""

    @property
    def name(self) -> str:
        return self.layer.name


class ModelTiming(NamedTuple):
    """`library` and `file` are names in the bundle. The code was checked when the bundle was written."""

    name: str
    library: str
    file: str
    ports: tuple[list[Port], list[Port]]
    footprint: tuple[int, int]
    contest: Contest


class NetworkCheck(NamedTuple):
    name: str
    file: str  # in the bundle, with a `BundledNetwork`


class GpuModelTiming(NamedTuple):
    """Checks the network first, and ends with the time of each node."""

    name: str
    file: str
    footprint: tuple[int, int]


Step = Check | NetworkCheck | Timing | ModelTiming | GpuModelTiming


class Contents(NamedTuple):
    target: Target
    threads: int
    checks: list[Check | NetworkCheck]
    timings: list[Timing | ModelTiming | GpuModelTiming]
    identity: str  # differs between any two bundles, so that none resumes from another's results
