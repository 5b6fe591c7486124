"""Random whole graphs in ONNX and TFLite, float and quantized, compiled and compared with their own runtimes."""

import sys
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path

from tvmops.fuzz.drawing import random_recipe
from tvmops.fuzz.recipes import Recipe
from tvmops.fuzz.trials import Verdict, shrunk, trial, write
from tvmops.runtime.devices import open_device
from tvmops.testing.soak import REPORT_EVERY, run_command, soak_parser
from tvmops.toolchain.workers import CompileError, CompilePool

# A graph takes about a second, so one that takes this long hangs.
_SECONDS = 120


def _verdict(pending: "Future[Verdict]") -> Verdict:
    try:
        return pending.result()
    except CompileError as error:  # a crash, a hang or an exception in the worker
        return Verdict(str(error))


def soak(cases: int, seed: int, first: int, target: str, device: str | None, cc: str | None, keep: Path | None) -> int:
    """Prints each failure, shrunk, and returns their number. A graph depends on the seed and its number alone."""
    open_device(device, target, cc=cc).close()  # so that a missing device is one error, and not one for each graph
    failed, declined, started = 0, 0, time.monotonic()
    with CompilePool(timeout=_SECONDS) as pool:

        def start(recipe: Recipe) -> "Future[Verdict]":
            return pool.call(trial, recipe, target, device, cc)

        numbers = range(first, first + cases)
        ahead = deque(start(random_recipe(seed, number)) for number in numbers[: 2 * pool.workers])
        for done, number in enumerate(numbers, 1):
            ahead.extend(start(random_recipe(seed, n)) for n in numbers[done + 2 * pool.workers - 1 :][:1])
            verdict, options = _verdict(ahead.popleft()), f"--seed {seed} --first {number} --cases 1"
            if verdict.declined:
                declined += 1
                print(f"The runtime declined {options}: {verdict.declined.splitlines()[0][:200]}", flush=True)
            elif verdict.failure:
                failed += 1
                small, failure = shrunk(random_recipe(seed, number), verdict.failure, lambda r: _verdict(start(r)))
                print(f"FAILED: {options}\n{failure}\nShrunk to: {small}", flush=True)
                if keep:
                    keep.mkdir(parents=True, exist_ok=True)
                    print(f"Wrote {write(small, keep, f'graph_{seed}_{number}')}")
            if done % REPORT_EVERY == 0:
                print(f"{done} of {cases} graphs in {time.monotonic() - started:.0f} s", file=sys.stderr)
    print(f"{cases - failed - declined} of {cases} graphs passed, and the runtimes declined {declined} (seed {seed})")
    return failed


def main(arguments: Sequence[str] | None = None) -> int:
    parser = soak_parser("python -m tvmops.fuzz", __doc__)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="write each shrunk failure there as a model file")
    return run_command(soak, parser.parse_args(arguments))


if __name__ == "__main__":
    sys.exit(main())
