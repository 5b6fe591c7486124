"""How good the search is.

record  measures a long search and a uniform sample of each layer's configs, into --log.
replay  searches those recorded times again, with a cost model that has never seen the layer.
short   tunes each layer afresh for --budget seconds, and times the result in turns with the long search's winner.
"""

import argparse
import dataclasses
import random
import statistics
import tempfile
from pathlib import Path

import tvmops
from tvmops import targets
from tvmops.bench.kernels import time_kernels
from tvmops.bench.tables import brief
from tvmops.library.loadable import submit_library
from tvmops.ops import Operator
from tvmops.records import Log, Record, choose, shipped_logs
from tvmops.testing.cases import trial_cases
from tvmops.testing.image_case import ImageCase
from tvmops.toolchain.workers import CompilePool
from tvmops.tuning.cost_model import CostModel, history_samples
from tvmops.tuning.measure import Measurer
from tvmops.tuning.search import Search
from tvmops.tuning.site import Site, open_site

GOAL = 0.97
PICKS_PER_ROUND = 3

# In no built-in network, so that the shipped logs do not know them.
LAYERS = [
    tvmops.Conv2d((1, 40, 40, 96), out_channels=96, kernel=3, padding="same"),
    tvmops.Conv2d((1, 38, 38, 64), out_channels=128, kernel=3, stride=2, padding="same"),
    tvmops.Conv2d((1, 20, 20, 112), out_channels=672, kernel=1),
    tvmops.Conv2d((1, 10, 10, 1152), out_channels=192, kernel=1),
    tvmops.DepthwiseConv2d((1, 75, 75, 144), kernel=3, padding="same"),
    tvmops.DepthwiseConv2d((1, 19, 19, 480), kernel=5, stride=2, padding="same"),
    tvmops.Conv2d((1, 20, 20, 128), out_channels=160, kernel=3, padding="same", dtype="int8"),
    tvmops.DepthwiseConv2d((1, 40, 40, 192), kernel=3, padding="same", dtype="int8"),
]


def record(site: Site, op: Operator, options: argparse.Namespace) -> None:
    log, cases = Log(options.log), trial_cases(op)
    log.prepare()
    search = Search(op.tuning_form(), site.target, site.threads)
    tried = {record.config for record in log.records(search.op) if record.threads == site.threads}
    sample = random.Random(0).sample(search.configs, min(options.samples, len(search.configs)))
    configs = [config for config in sample if config not in tried]
    with CompilePool() as pool:
        builds = {
            config: submit_library(pool, cases[0].op, site.target, config) for config in (search.default, *configs)
        }
        libraries = {config: build.result() for config, build in builds.items()}
        for trial in Measurer(site, search, cases, libraries.__getitem__).trials(configs):
            log.append(trial)
    (tuned,) = tvmops.tune(op, device=site.device, threads=site.threads, budget=options.budget or 90, log=log.path)
    print(f"{brief(op):36} {tuned.trials} of {len(search.configs)} configs; best: {tuned.config}", flush=True)


def trials_to_goal(search: Search, model: CostModel, trials: dict[tvmops.Config, Record], goal: float) -> int:
    search.configs = [config for config in search.configs if config in trials]
    picks = [search.default]
    while True:
        for config in picks:
            search.learn(trials[config])
            if trials[config].relative <= goal:
                return search.trials
        search.learn(dataclasses.replace(trials[min(search.relative, key=search.relative.__getitem__)], kind="winner"))
        model.update([search.samples()])
        picks = search.pick(model, PICKS_PER_ROUND)


def replay(ops: list[Operator], options: argparse.Namespace) -> None:
    target, own = targets.get_target(), Log(options.log).records()
    history = [record for log in shipped_logs() for record in log.records()] + own
    rows = []
    print(f"{'':36} recorded  default  model  guesses  random")
    for op in (op.tuning_form() for op in ops):
        records = [
            record for record in own if (record.op, record.threads) == (op, options.threads) and record.is_current
        ]
        # The least of many noisy trials is too low, so the winner counts with its time in the last final.
        winner = [record for record in records if record.kind == "winner"][-1]
        trials = {record.config: record for record in records if record.kind == "trial"}
        trials[winner.config] = dataclasses.replace(winner, kind="trial")
        goal = winner.relative / GOAL
        unseen = [record for record in history if record.op.input_shape != op.input_shape]
        search = Search(op, target, options.threads)
        by_model = trials_to_goal(search, CostModel(history_samples(unseen, target, [op])), trials, goal)
        good = [trials[config].relative <= goal for config in search.configs]
        # The expected draws without replacement. The record is rich in good configs, which favours random search.
        at_random = (len(good) + 1) / (sum(good) + 1)
        rows.append((len(good), winner.relative, by_model, good.index(True) + 1, at_random))
        print("{:36} {:8} {:8.0%} {:6} {:8} {:7.1f}".format(brief(op), *rows[-1]), flush=True)
    means = [statistics.geometric_mean(column) for column in zip(*rows, strict=True)]
    print("{:36} {:8.0f} {:8.0%} {:6.1f} {:8.1f} {:7.1f}".format("geometric mean", *means))
    print(
        f"default: its share of the tuned speed. Then trials to reach {GOAL:.0%}; guesses: in the order of `configs`."
    )


def short(site: Site, op: Operator, options: argparse.Namespace) -> float:
    with tempfile.TemporaryDirectory() as folder:
        where = {"device": site.device, "threads": site.threads, "log": Path(folder, "log.jsonl")}
        (tuned,) = tvmops.tune(op, budget=options.budget or 10, progress=False, **where)
    case, best = ImageCase(op), choose(op, site.target, site.threads, options.log).config
    short_seconds, long_seconds = time_kernels(site, [(case, tuned.config), (case, best)], 1)
    print(f"{brief(op):36} {tuned.trials:3} trials reach {long_seconds / short_seconds:.1%}", flush=True)
    return long_seconds / short_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=("record", "replay", "short"))
    parser.add_argument("workloads", nargs="*", help="default: eight layers that no shipped log holds")
    parser.add_argument("--log", type=Path, default=Path("build/search_quality.jsonl"))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--budget", type=float, help="seconds of search a layer (default: record 90, short 10)")
    parser.add_argument("--samples", type=int, default=150, help="configs to record at random")
    options = parser.parse_args()
    ops = [layer.op for layer in tvmops.load_workload(*options.workloads)] or LAYERS
    if options.step == "replay":
        return replay(ops, options)
    with open_site(None, "native", options.threads) as site:
        if options.step == "short":
            print(f"geometric mean {statistics.geometric_mean(short(site, op, options) for op in ops):.1%}")
        else:
            for op in ops:
                record(site, op, options)


if __name__ == "__main__":
    main()
