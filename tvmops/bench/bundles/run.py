"""A bundle's command line: it shares the steps among processes, and keeps their results in one file."""

import argparse
import contextlib
import functools
import json
import math
import multiprocessing
import os
import pickle
import sys
import tempfile
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path
from typing import Any

from tvmops.bench.bundles.plan import PLAN_FILE, RESULTS_FORMAT, Contents, Step
from tvmops.bench.bundles.steps import BundledDevice, Outcome, Steps
from tvmops.errors import Error, InputError
from tvmops.targets import api_of


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Runs a bundle that tvmops wrote, or goes on with it. Give its results to `tvmops collect`."
    )
    parser.add_argument("results", nargs="?", type=Path, default=Path(sys.argv[0]).with_suffix(".results.json"))
    parser.add_argument("--jobs", type=int, default=1, help="processes; they take turns at timing a GPU (default: 1)")
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no step after so long")
    parser.add_argument("--no-cudnn", action="store_true", help="time no rival in PyTorch, even if that is installed")
    return parser.parse_args()


@functools.cache
def _plan(folder: Path) -> Contents:
    return pickle.loads((folder / PLAN_FILE).read_bytes())


@functools.cache
def _steps_of_process(folder: Path, with_cudnn: bool) -> Steps:
    return Steps(folder, _plan(folder), with_cudnn)


def _run_step(folder: Path, with_cudnn: bool, deadline: float, step: Step) -> Outcome | None:
    return None if time.monotonic() > deadline else _steps_of_process(folder, with_cudnn).run(step)


def _results_so_far(path: Path, plan: Contents, model: str) -> dict[str, Any]:
    """Those in the file, if this bundle left them unfinished on this kind of device."""
    head: dict[str, Any] = {
        "tvmops_results": RESULTS_FORMAT,
        "bundle": plan.identity,
        "device": model,
        "target": plan.target.name,
    }
    head |= {"threads": plan.threads, "steps": len(plan.checks) + len(plan.timings)}
    with contextlib.suppress(FileNotFoundError, ValueError):
        earlier = json.loads(path.read_bytes())
        if isinstance(earlier, dict) and head.items() <= earlier.items() and len(earlier["checks"]) < head["steps"]:
            return earlier
    return head | {"checks": [], "log": [], "layers": [], "models": []}


def _run(folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    plan, path = _plan(folder), options.results
    if options.jobs < 1:
        raise InputError(f"--jobs is {options.jobs}, but must be at least 1")
    if options.jobs > 1 and plan.timings and not api_of(plan.target):
        raise InputError("other jobs would disturb the timing of a CPU, so leave out --jobs")
    run_step = functools.partial(_run_step, folder, not options.no_cudnn, time.monotonic() + options.seconds)
    with BundledDevice(folder, plan) as device:
        results = _results_so_far(path, plan, device.model)
    steps: list[Step] = [*plan.checks, *plan.timings]
    del steps[: len(results["checks"])]
    pool = ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork"))
    try:
        for step, outcome in zip(steps, pool.map(run_step, steps), strict=True):
            if outcome is None:
                break
            name = step.name
            results["checks"].append({"name": name, "error": outcome.error})
            results["log"] += outcome.log
            results["layers"] += outcome.layers
            results["models"] += outcome.models
            print(f"{len(results['checks'])}/{results['steps']} {name!a}: {outcome.error or 'passed'}", flush=True)
            # After each step, so that a run that is cut short keeps what it has.
            (draft := path.with_name(f"{path.name}.part")).write_text(json.dumps(results), "utf-8")
            draft.replace(path)
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def main(folder: Path) -> int:
    """Exit status: 0 done, 1 a check failed, 2 the bundle cannot run here, 3 steps are left."""
    options = _options()
    # Rivals run in processes of their own, whose code and files are in the folder.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    tempfile.tempdir = str(folder)
    try:
        results = _run(folder, options)
    except (Error, OSError, BrokenExecutor) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    left = results["steps"] - len(results["checks"])
    if left:
        print(f"{left} steps are left. Run the bundle again to go on.")
    else:
        print(f"Wrote {options.results}. Read it with: tvmops collect {options.results}")
    return 1 if any(check["error"] for check in results["checks"]) else 3 if left else 0
