"""A long differential run: random operators, configs and thread counts against the reference."""

import argparse
import itertools
import sys
import time
from collections.abc import Callable, Sequence

import numpy as np

from tvmops.errors import Error
from tvmops.ops.fields import integer
from tvmops.testing.generator import random_tester
from tvmops.testing.validation import Result, validate

REPORT_EVERY = 100
_IMPORTS = "from math import inf; from tvmops import *; from tvmops.testing import *"


def soak(cases: int, seed: int, first: int, target: str, device: str | None, cc: str | None) -> int:
    """Prints each failure as it happens, and returns their number. A case depends on the seed and its number alone."""
    numbers, started = itertools.count(first), time.monotonic()

    def report(result: Result) -> None:
        number = next(numbers)
        if not result.passed:
            print(f"FAILED: --seed {seed} --first {number} --cases 1\n{result.error}", flush=True)
            print(f"  reproduce: {_IMPORTS}; {result.reproduction}\n", flush=True)
        if (done := number + 1 - first) % REPORT_EVERY == 0:
            print(f"{done} of {cases} cases in {time.monotonic() - started:.0f} s", file=sys.stderr)

    testers = (random_tester(np.random.default_rng([seed, number])) for number in range(first, first + cases))
    failures = len(validate(testers, target, device, cc=cc, on_result=report))
    print(f"{cases - failures} of {cases} cases passed (seed {seed})")
    return failures


def soak_parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(command, description=description)
    parser.add_argument("--cases", type=int, default=1000, help="how many to run (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="which series of cases (default: %(default)s)")
    parser.add_argument("--first", type=int, default=0, help="the number of the first case (default: %(default)s)")
    parser.add_argument("--target", default="native", help="what to build for (default: %(default)s)")
    parser.add_argument("--device", help="where to run (default: this machine)")
    parser.add_argument("--cc", help="the C compiler that links")
    return parser


def run_command(run: Callable[..., int], options: argparse.Namespace) -> int:
    """The exit status. `run` takes the options, and returns the number of failures."""
    try:
        for name, least in (("cases", 1), ("seed", 0), ("first", 0)):
            integer(least, 2**63)(f"--{name}", getattr(options, name))
        return 1 if run(**vars(options)) else 0
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command(soak, soak_parser("python -m tvmops.testing.soak", __doc__).parse_args(arguments))


if __name__ == "__main__":
    sys.exit(main())
