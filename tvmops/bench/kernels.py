"""Times kernels of tvmops against each other."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial

from tvmops.library.loadable import build_library
from tvmops.schedules import Config
from tvmops.testing.case import Case
from tvmops.tuning.site import Site
from tvmops.tuning.timing import Timer, time_in_turns, warm_time

_TURN_SECONDS = 0.006


@contextlib.contextmanager
def kernel_timer(site: Site, case: Case, config: Config, resizable: bool = False) -> Iterator[Timer]:
    """The exported C library's own time, once it has passed the case."""
    library = build_library(case.op, site.target, config, resizable=resizable, cc=site.cc)
    with site.load_checked(library, config, case) as kernel:
        yield partial(warm_time, kernel.time)


def compare(timers: Sequence[Timer], seconds: float) -> list[float]:
    """Seconds per run of each, from about `seconds` of taking turns."""
    # Warming up and passing the turn take about half as long as the turn.
    turn = min(_TURN_SECONDS, seconds / len(timers) / 10)
    return time_in_turns(timers, round(seconds / len(timers) / turn / 1.5), turn)


def time_kernels(site: Site, kernels: Sequence[tuple[Case, Config]], seconds: float) -> list[float]:
    with contextlib.ExitStack() as stack:
        return compare([stack.enter_context(kernel_timer(site, *kernel)) for kernel in kernels], seconds)
