"""What a bundle does on the other machine. It may import NumPy, but neither TVM nor any other package."""

import argparse
import json
import pickle
import sys
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tvmops.bench.bundles.plan import PLAN_FILE, RESULTS_FORMAT, RUNNER_FILE, Check, Plan, Timing
from tvmops.bench.kernels import compare
from tvmops.errors import CheckError, DeviceError, Error, KernelCrash
from tvmops.records import Record
from tvmops.runtime.devices.local import LocalDevice
from tvmops.targets import api_of
from tvmops.targets.cpu import Architecture
from tvmops.testing.rig import Job, Rig
from tvmops.tuning.measure import Measurer
from tvmops.tuning.search import Search
from tvmops.tuning.site import Site
from tvmops.tuning.timing import warm_time

_SECONDS = 0.2


class _BundledDevice(LocalDevice):
    def __init__(self, folder: Path, plan: Plan) -> None:
        self._runner = folder / RUNNER_FILE
        self._runner.chmod(0o700)
        super().__init__(api=api_of(plan.target))

    def _runner_for(self, arch: Architecture) -> Path:
        return self._runner


class _Run:
    def __init__(self, folder: Path, site: Site) -> None:
        self._folder, self._site = folder, site
        self.results: dict[str, Any] = {"tvmops_results": RESULTS_FORMAT, "device": site.device.model}
        self.results |= {"target": site.target.name, "threads": site.threads, "checks": [], "log": [], "layers": []}

    def check(self, check: Check) -> None:
        rig = Rig(self._site.target, self._site.device, None, None, None, None)
        for kernels in check.kernels:
            for config, library in kernels.libraries.items():
                rig.run(Job(kernels.op, config, self._site.threads, kernels.cases(), ()), self._folder / library)

    def time(self, timing: Timing) -> None:
        layer, kernels, source = timing
        cases, config = kernels.cases(), next(iter(kernels.libraries))
        if not source:
            search = Search(layer.op.tuning_form(), self._site.target, self._site.threads)
            measurer = Measurer(self._site, search, cases, lambda config: self._folder / kernels.libraries[config])
            self._keep(search, measurer.trials(kernels.libraries))
            while search.needs_final:
                self._keep(search, measurer.final())
            config = search.winner
        with self._site.load_checked(self._folder / kernels.libraries[config], config, cases[0]) as kernel:
            (seconds,) = compare([partial(warm_time, kernel.time)], _SECONDS)
        row = {
            "name": layer.name,
            "op": layer.op.tuning_form().to_dict(),
            "repeats": layer.repeats,
            "config": config.to_dict(),
        }
        row |= {"source": source or "bundle", "seconds": seconds, "rivals": {}, "declined": {}}
        if api_of(self._site.target) == "cuda" and find_spec("torch"):
            from tvmops.bench.rivals.cudnn import time_cudnn

            try:
                row["rivals"] = {"cudnn": time_cudnn(cases[0], _SECONDS)}
            except (Error, RuntimeError) as error:
                row["declined"] = {"cudnn": str(error).partition("\n")[0]}
        self.results["layers"].append(row)

    def _keep(self, search: Search, records: Iterator[Record]) -> None:
        for record in records:
            search.learn(record)
            self.results["log"].append(record.encode().decode())


def main(folder: Path) -> int:
    """Exit status: 0 done, 1 a check failed, 2 the bundle cannot run here."""
    parser = argparse.ArgumentParser(
        description="Runs a bundle that tvmops wrote. Give its results to `tvmops collect`."
    )
    parser.add_argument("results", nargs="?", type=Path, default=Path(sys.argv[0]).with_suffix(".results.json"))
    path = parser.parse_args().results
    plan: Plan = pickle.loads((folder / PLAN_FILE).read_bytes())
    try:
        with _BundledDevice(folder, plan) as device:
            if not device.can_run(plan.target):
                raise DeviceError(f"{device.model} is {device.target}, but this bundle is for {plan.target}")
            run = _Run(folder, Site(device, plan.target, plan.threads))
            steps = [(check.name, partial(run.check, check)) for check in plan.checks]
            steps += [(timing.layer.name, partial(run.time, timing)) for timing in plan.timings]
            run.results["steps"] = len(steps)
            for number, (name, step) in enumerate(steps, 1):
                failure = ""
                try:
                    step()
                except (CheckError, KernelCrash) as error:
                    failure = str(error)
                run.results["checks"].append({"name": name, "error": failure})
                print(f"{number}/{len(steps)} {name!a}: {failure or 'passed'}", flush=True)
                # After each step, so that a run that is cut short keeps what it has.
                (draft := path.with_name(f"{path.name}.part")).write_text(json.dumps(run.results), "utf-8")
                draft.replace(path)
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(f"Wrote {path}. Read it with: tvmops collect {path}")
    return int(any(check["error"] for check in run.results["checks"]))
