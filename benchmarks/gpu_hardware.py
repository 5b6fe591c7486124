"""Everything that needs a real NVIDIA GPU: the suites, compute-sanitizer, a tuning log, and the race against cuDNN.

On a machine with the GPU and tvmops[cuda]; compute-sanitizer and PyTorch must be there too:
    python benchmarks/gpu_hardware.py
For a GPU machine with no network, write bundles here, run `sh FOLDER/run.sh` there, and read the folder back here:
    python benchmarks/gpu_hardware.py --step write --target cuda:sm_90
    python benchmarks/gpu_hardware.py --step read
"""

import argparse
import dataclasses
import re
import statistics
import subprocess
import sys
from pathlib import Path

import tvmops
from tvmops import testing
from tvmops.bench.bundles.collect import collect
from tvmops.bench.bundles.write import BundleWriter
from tvmops.cli.bench import print_report

TOOLS = ("memcheck", "racecheck", "synccheck", "initcheck")
# The speed-ups over cuDNN to aim for.
AIMS = {"depthwise and grouped": 2, "dense": 1}
RUN = f"""\
cd "$(dirname "$0")"
"${{PYTHON:-python3}}" suites.pyz
for tool in {" ".join(TOOLS)}; do
    compute-sanitizer --tool $tool --target-processes all --log-file $tool.log \\
        "${{PYTHON:-python3}}" sample.pyz $tool.json
done
"${{PYTHON:-python3}}" tune.pyz
"""


def write(options):
    def at_random(testers):
        return [dataclasses.replace(tester, at_random=True) for tester in testers]

    cover = testing.pairwise(testing.suite("nightly"))
    layers = [
        layer for dtype in options.dtypes.split(",") for layer in tvmops.load_workload(*options.networks, dtype=dtype)
    ]
    contents = {
        "suites": lambda bundle: bundle.validate(
            [*testing.suite(options.suite, options.sample), *at_random(cover)][: options.sample]
        ),
        "sample": lambda bundle: bundle.validate(at_random(cover[::3][: options.sample])),
        "tune": lambda bundle: bundle.tune(layers, options.candidates),
    }
    options.folder.mkdir(parents=True, exist_ok=True)
    for name, fill in contents.items():
        with BundleWriter(options.target) as bundle:
            fill(bundle)
            path = bundle.write(options.folder / f"{name}.pyz")
        print(f"Wrote {path}: {path.stat().st_size / 1e6:.1f} MB", flush=True)
    (options.folder / "run.sh").write_text(RUN)


def read(options):
    """Returns whether every check passed. Speed is reported, and fails nothing."""
    folder, verdicts = options.folder, {}
    suites = collect(folder / "suites.results.json")
    print(*(f"FAILED {name}: {error}" for name, error in suites.failures), sep="\n")
    verdicts[f"suites ({suites.passed} passed)"] = not suites.failures
    for tool in TOOLS:
        text = log.read_text(errors="replace") if (log := folder / f"{tool}.log").exists() else ""
        counts = re.findall(r"SUMMARY: (\d+)", text)
        verdicts[tool] = set(counts) == {"0"} and not collect(folder / f"{tool}.json").failures
    shipped = options.logs / f"{re.sub('[^a-z0-9]+', '-', suites.report.device.lower())}.jsonl"
    tuned = collect(folder / "tune.results.json", shipped)
    verdicts[f"tuning, logged in {shipped}"] = not tuned.failures
    print_report(tuned.report)
    for kind, aim in AIMS.items():
        timed = (layer for layer in tuned.report.layers if "cudnn" in layer.rivals)
        gains = [layer.speedups["cudnn"] for layer in timed if (layer.op.group_count == 1) == (kind == "dense")]
        print(
            f"{kind}: " + (f"{statistics.geometric_mean(gains):.2f}× cuDNN (aim: {aim}×)" if gains else "not compared")
        )
    print(*(f"{name}: {'ok' if passed else 'FAILED or not run'}" for name, passed in verdicts.items()), sep="\n")
    return all(verdicts.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", default=["mobilenet_v2", "resnet50"], help="workloads to tune")
    parser.add_argument("--step", choices=("all", "write", "read"), default="all")
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--folder", type=Path, default=Path("build/gpu"))
    parser.add_argument("--logs", type=Path, default=Path(__file__).parents[1] / "tuning_logs")
    parser.add_argument("--suite", choices=testing.SUITES, default="precommit")
    parser.add_argument("--sample", type=int, help="check only so many cases")
    parser.add_argument("--dtypes", default="float32,float16")
    parser.add_argument("--candidates", type=int, default=24)
    options = parser.parse_args()
    if options.step != "read":
        write(options)
    if options.step == "all":
        subprocess.run(["env", f"PYTHON={sys.executable}", "sh", options.folder / "run.sh"], check=False)
    return options.step != "write" and not read(options)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except tvmops.Error as error:
        sys.exit(f"error: {error}")
