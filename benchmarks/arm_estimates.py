"""Estimates how much faster than XNNPACK tvmops is on Arm cores, with default configs on one thread.

    python benchmarks/arm_estimates.py cortex-a76 mobilenet_v2 --dtype int8    # by layer, and by kind of layer
    python benchmarks/arm_estimates.py cortex-a72 model.tflite [--nodes]       # whole

It needs Debian 12 with the packages of .ci/run. Layers round as TFLite does. `simulation/` has the method.
"""

import argparse
import statistics
from collections import defaultdict
from pathlib import Path

from simulation.cores import CORES
from simulation.litert import estimate_litert
from simulation.sampling import estimate_requests

import tvmops
from tvmops.bench.rivals.tflite_model import layer_model
from tvmops.bench.rivals.tflite_writer import allowing_halves
from tvmops.bench.tables import brief
from tvmops.graph.nodes import Graph, SingleOperator
from tvmops.graph.tensors import Number, Port, Tensor
from tvmops.library.compiler import Request, model_request
from tvmops.ops import Convolution, View
from tvmops.schedules import default_config
from tvmops.targets import get_target
from tvmops.testing.image_case import ImageCase
from tvmops.workloads.forms import in_halves

LAYER_WINDOWS, MODEL_WINDOWS = 60, 600


def as_in_tflite(op):
    """With a scale for each channel, as the converter gives."""
    if op.is_float:
        return op
    scales = {"weight_scale": [op.quant.weight_scale] * op.filters} if op.dtype == "int8" else {}
    return op.replace(quant=op.quant.replace(rounding="tflite", **scales))


def compared(ours, theirs):
    counts = (
        f"{estimate.cycles / 1e3:9,.0f}k cycles {estimate.instructions / 1e3:9,.0f}k instructions"
        for estimate in (ours, theirs)
    )
    return f"{theirs.cycles / ours.cycles:5.2f}×  " + " against ".join(counts)


def report_layers(options, workloads):
    target, layers = get_target(options.core), tvmops.load_workload(*workloads, dtype=options.dtype)
    ops = [as_in_tflite(layer.op) for layer in layers if isinstance(layer.op, Convolution)]
    ops = [op for op in ops if not options.kinds or op.kind in options.kinds]
    own_ops = list(map(in_halves, ops)) if options.precision == "float16" else ops
    configs = [default_config(op, target, 1) for op in own_ops]
    requests = [Request(SingleOperator(op), target, [config]) for op, config in zip(own_ops, configs, strict=True)]
    ours = estimate_requests(options.core, requests, LAYER_WINDOWS)
    models = [layer_model(case.op, case.weights, case.bias) for case in map(ImageCase, ops)]
    theirs, kinds = estimate_litert(options.core, models, options.folder, LAYER_WINDOWS), defaultdict(list)
    for op, config, own, other in zip(ops, configs, ours, theirs, strict=True):
        print(f"{brief(op):36}{compared(own, other)}  {config}")
        kinds[op.dtype, op.kind].append(other.cycles / own.cycles)
    for (dtype, kind), gains in sorted(kinds.items()):
        mean = statistics.geometric_mean(gains)
        print(f"{dtype} {kind}, {len(gains)} layers: an estimated {mean:.2f}× ({min(gains):.2f} to {max(gains):.2f})")


def alone(node):
    """The node as a graph, whose ports are the whole buffers that it uses."""

    def ports(tensors):
        buffers = dict.fromkeys(x.buffer for x in tensors if x.data is None)
        return [Port("", Tensor(x, View.dense((x.size,), x.dtype)), Number(x.dtype)) for x in buffers]

    return Graph(ports(node.reads), ports(node.outputs), [node])


def report_model(options, path):
    model, target = tvmops.load_model(path, precision=options.precision), get_target(options.core)
    request = model_request(model, target, 1, None, None)
    if options.nodes:
        requests = [
            Request(alone(node), target, [config]) for node, config in zip(model.nodes, request.configs, strict=True)
        ]
        for node, own, estimate in zip(
            model.nodes, requests, estimate_requests(options.core, requests, LAYER_WINDOWS), strict=True
        ):
            layer = " + ".join([brief(node.op), *(step.op.kind for step in node.epilogue)])
            print(f"  {layer:44}{estimate.cycles / 1e3:9,.1f}k cycles  {own.configs[0]}")
    (ours,) = estimate_requests(options.core, [request], MODEL_WINDOWS)
    (theirs,) = estimate_litert(options.core, [model.path.read_bytes()], options.folder, MODEL_WINDOWS)
    print(f"{model.path.name}: an estimated {compared(ours, theirs)}", flush=True)
    if model.sums_in_halves:
        (theirs,) = estimate_litert(
            options.core, [allowing_halves(model.path.read_bytes())], options.folder, MODEL_WINDOWS
        )
        print(f"  against XNNPACK's own float16: {compared(ours, theirs)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("core", choices=CORES)
    parser.add_argument("workloads", nargs="+", metavar="WORKLOAD")
    parser.add_argument("--dtype", help="for all layers")
    parser.add_argument(
        "--precision", default="float32", help="of tvmops; a model is then compared with both of XNNPACK's"
    )
    parser.add_argument("--kinds", nargs="+", help="only these kinds of layer")
    parser.add_argument("--nodes", action="store_true", help="also estimate each node of a model")
    parser.add_argument("--folder", type=Path, default=Path("build/simulation"), help="for the emulated LiteRT")
    options = parser.parse_args()
    options.folder = options.folder.resolve()
    models = [name for name in options.workloads if name.endswith(".tflite")]
    if others := [name for name in options.workloads if name not in models]:
        report_layers(options, others)
    for path in models:
        report_model(options, path)


if __name__ == "__main__":
    main()
