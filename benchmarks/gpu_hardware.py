"""Everything that needs a real NVIDIA GPU, in short steps for a machine with no network and a short lease.

    python benchmarks/gpu_hardware.py write --target cuda:sm_90    # here; fills build/gpu
    sh build/gpu/run.sh RESULTS [STEP...]                          # there; needs Python 3.11, NumPy and the driver
    python benchmarks/gpu_hardware.py read RESULTS                 # here; reports, and adds to tuning_logs/

The steps, the most telling first: validate, compare (with cuDNN, which needs PyTorch), models (those of `--models`,
beside PyTorch), tune, and sanitize (which needs compute-sanitizer). Each writes RESULTS/STEP.json and stops after
$STEP_SECONDS (200). Run it again to go on.
"""

import argparse
import dataclasses
import itertools
import json
import re
import statistics
import sys
from pathlib import Path

import tvmops
from tvmops import testing
from tvmops.bench.bundles.collect import collect
from tvmops.bench.bundles.write import BundleWriter
from tvmops.bench.contenders import Contender
from tvmops.cli.bench import print_report
from tvmops.cli.models import print_contenders

STEPS = ("validate", "compare", "models", "tune", "sanitize")
# The speed-ups over cuDNN to aim for.
AIMS = {"depthwise and grouped": 2, "dense": 1}
RUN = f"""\
mkdir -p "${{1:?name a folder for the results}}" && results=$(cd "$1" && pwd) && shift && cd "$(dirname "$0")" || exit
[ $# = 0 ] && set -- {" ".join(STEPS)}
python=${{PYTHON:-python3}} seconds=${{STEP_SECONDS:-200}} jobs=$((($(nproc) + 1) / 2)) status=0
export OPENBLAS_NUM_THREADS=2
for step; do
    case $step in
        validate) options="--jobs $jobs" ;;
        compare | models) options="--jobs 4" ;;
        tune) options="--jobs $jobs --no-cudnn" ;;
        sanitize) "$python" sanitize.py "$results/sanitize.json" "$seconds" || status=1; continue ;;
        *) echo "there is no step $step" >&2; exit 2 ;;
    esac
    "$python" $step.pyz "$results/$step.json" --seconds "$seconds" $options || status=1
done
exit $status
"""


def write(options):
    def at_random(testers):
        return [dataclasses.replace(tester, at_random=True) for tester in testers]

    def layers(batch):
        forms = ({"dtype": dtype, "input_shape": (batch, 224, 224)} for dtype in options.dtypes.split(","))
        return [layer for form in forms for layer in tvmops.load_workload(*options.networks, **form)]

    def time_models(bundle):
        for path, precision in itertools.product(options.models, ("float32", "float16")):
            bundle.bench_model(tvmops.load_model(path, precision=precision), name=f"{path.name} in {precision}")

    cover = testing.pairwise(testing.suite("nightly"))
    workload = [layer for batch in options.batches for layer in layers(batch)]
    contents = {
        "validate": lambda bundle: bundle.validate(
            [*testing.suite(options.suite, options.sample), *at_random(cover[: options.sample])]
        ),
        "compare": lambda bundle: bundle.bench(workload),
        "models": time_models,
        "tune": lambda bundle: bundle.tune(workload, options.candidates),
        "sanitize": lambda bundle: bundle.validate(at_random(cover[::3][: options.sample])),
    }
    options.folder.mkdir(parents=True, exist_ok=True)
    for step in options.steps:
        with BundleWriter(options.target) as bundle:
            contents[step](bundle)
            path = bundle.write(options.folder / f"{step}.pyz")
        print(f"Wrote {path}: {path.stat().st_size / 1e6:.1f} MB", flush=True)
    (options.folder / "run.sh").write_text(RUN)
    (options.folder / "sanitize.py").write_bytes(Path(__file__).with_name("gpu_sanitize.py").read_bytes())


def print_gains(report):
    for dtype, batch in sorted({(layer.op.dtype, layer.op.input.batch) for layer in report.layers}):
        for kind, aim in AIMS.items():
            alike = (layer for layer in report.layers if (layer.op.dtype, layer.op.input.batch) == (dtype, batch))
            own = [layer.speedups for layer in alike if (layer.op.group_count == 1) == (kind == "dense")]
            for rival in report.rivals:
                if gains := [speedups[rival] for speedups in own if rival in speedups]:
                    mean = statistics.geometric_mean(gains)
                    print(f"{dtype} {kind}, batch {batch}: {mean:.2f}× {rival} (worst {min(gains):.2f}×, aim {aim}×)")


def read(options):
    """Returns whether there are results, and every check in them passed. Speed is reported, and fails nothing."""
    verdicts = {}
    for step, path in ((step, options.results / f"{step}.json") for step in STEPS):
        if not path.exists():
            print(f"{step}: not run")
        elif step == "sanitize":
            verdicts |= {tool: not found for tool, found in json.loads(path.read_text("utf-8")).items()}
        else:
            device = json.loads(path.read_text("utf-8"))["device"]
            found = collect(path, options.logs / f"{re.sub('[^a-z0-9]+', '-', device.lower())}.jsonl")
            print(*(f"FAILED {name}: {error}\n" for name, error in found.failures), sep="", end="")
            verdicts[f"{step} ({found.passed} passed, {found.added} records)"] = not found.failures
            if step == "compare":
                print_report(found.report)
                print_gains(found.report)
            for model in found.models:
                print(model.name)
                print_contenders([Contender(*row) for row in model.contenders], model.declined)
    print(*(f"{name}: {'ok' if passed else 'FAILED'}" for name, passed in verdicts.items()), sep="\n")
    return bool(verdicts) and all(verdicts.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    option = commands.add_parser("write", help="compile the steps").add_argument
    option("networks", nargs="*", default=["mobilenet_v2", "resnet50"], help="workloads to compare and tune")
    option("--models", type=Path, nargs="+", default=[], help="ONNX or TFLite files, whose weights travel too")
    option("--target", default="cuda")
    option("--folder", type=Path, default=Path("build/gpu"))
    option("--steps", nargs="+", choices=STEPS, default=STEPS)
    option("--suite", choices=testing.SUITES, default="precommit")
    option("--sample", type=int, help="check only so many cases")
    option("--dtypes", default="float32,float16")
    option("--batches", type=int, nargs="+", default=[1, 32])
    option("--candidates", type=int, default=12)
    option = commands.add_parser("read", help="report on the results").add_argument
    option("results", type=Path)
    option("--logs", type=Path, default=Path(__file__).parents[1] / "tuning_logs")
    options = parser.parse_args()
    return write(options) if options.command == "write" else not read(options)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except tvmops.Error as error:
        sys.exit(f"error: {error}")
