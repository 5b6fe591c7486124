"""The time that a model spends outside convolutions, pooling, activations, sums and softmax, here and in its runtime.

ONNX Runtime's time comes from its profiler. LiteRT has none in Python, so each such operator is cut out and timed
alone, with warm caches. Steps that tvmops fuses into a convolution count as that. One thread.
"""

import argparse
import json
import statistics
import tempfile
import timeit
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from tvmops import load_model
from tvmops.bench.profile import profile_model
from tvmops.bench.rivals.quiet import import_onnxruntime
from tvmops.frontends.cutting import Cut
from tvmops.frontends.tflite.cutting import cut_content
from tvmops.ops import Convolution, GlobalAvgPool
from tvmops.ops.elementwise.spec import Activate, Binary, Convert, Lookup
from tvmops.ops.pooling.spec import Pool
from tvmops.ops.softmax.spec import Softmax
from tvmops.testing.networks import random_inputs
from tvmops.tuning.site import open_site

USUAL = (Convolution, GlobalAvgPool, Pool, Activate, Binary, Convert, Lookup, Softmax)
USUAL_IN_RUNTIMES = """
Conv FusedConv QLinearConv Gemm FusedGemm QGemm MaxPool NhwcMaxPool AveragePool GlobalAveragePool Relu Clip Sigmoid
QLinearGlobalAveragePool HardSigmoid HardSwish QuickGelu Gelu BiasGelu Tanh Add Sub Mul Softmax QuantizeLinear
DequantizeLinear QLinearAdd QLinearMul QLinearSigmoid QLinearSoftmax BatchNormalization
CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED MAX_POOL_2D AVERAGE_POOL_2D MEAN RELU RELU6 LOGISTIC HARD_SWISH ADD SUB MUL
SOFTMAX QUANTIZE DEQUANTIZE DENSIFY
"""


def in_onnx_runtime(model, inputs):
    onnxruntime, by_node = import_onnxruntime(), defaultdict(list)
    options = onnxruntime.SessionOptions()
    with tempfile.TemporaryDirectory() as folder:
        options.intra_op_num_threads, options.enable_profiling, options.profile_file_prefix = 1, True, f"{folder}/run"
        session = onnxruntime.InferenceSession(model.path, options)
        for _ in range(12):
            session.run(None, {port.name: x for port, x in zip(model.inputs, inputs, strict=True)})
        events = json.loads(Path(session.end_profiling()).read_text())
    for event in events:
        if event["name"].endswith("_kernel_time"):
            kind, arguments = event["args"]["op_name"], event["args"]
            has_weights = kind.endswith("MatMul") and int(arguments["parameter_size"]) > 0
            by_node["Gemm" if has_weights else kind, event["name"]].append(event["dur"] * 1e-6)
    return [(kind, statistics.quantiles(times)[0]) for (kind, _), times in by_node.items()]


def in_litert(model, _inputs):
    content = model.path.read_bytes()
    whole = Interpreter(model_content=content)
    names = {tensor["index"]: tensor["name"] for tensor in whole.get_tensor_details()}
    computed = {port["index"] for port in whole.get_input_details()}
    for node in whole._get_ops_details():
        if not (sources := [index for index in node["inputs"] if index in computed]):
            continue
        computed.update(node["outputs"])
        if node["op_name"] not in USUAL_IN_RUNTIMES.split():
            cut = Cut(*(tuple(dict.fromkeys(map(names.get, side))) for side in (sources, node["outputs"])))
            alone = Interpreter(model_content=cut_content(content, cut), num_threads=1)
            alone.allocate_tensors()
            for port in alone.get_input_details():
                alone.set_tensor(port["index"], np.ones(port["shape"], port["dtype"]) * (port["dtype"] != np.int32))
            yield node["op_name"], min(timeit.repeat(alone.invoke, number=3, repeat=10)) / 3


def summary(pairs):
    kinds = Counter()
    for kind, seconds in pairs:
        kinds[kind] += seconds * 1e6
    return kinds.total(), ", ".join(f"{kind} {time:.0f}" for kind, time in kinds.most_common(5))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL[:SHAPE]")
    with open_site(None, "native", 1, None, None) as site:
        for path, _, shape in (name.partition(":") for name in parser.parse_args().models):
            model = load_model(path, input_shape=list(map(int, shape.split(","))) if shape else None)
            nodes = zip(model.nodes, profile_model(model, site, None, 1.5, roofline=False), strict=True)
            ours, our_kinds = summary((own.kind, own.seconds) for node, own in nodes if not isinstance(node.op, USUAL))
            times = (in_onnx_runtime if model.format == "onnx" else in_litert)(model, random_inputs(model))
            theirs, their_kinds = summary(pair for pair in times if pair[0] not in USUAL_IN_RUNTIMES.split())
            print(f"{model.path.name}: {ours:,.0f} µs against {theirs:,.0f}", flush=True)
            print(f"    tvmops: {our_kinds}\n    runtime: {their_kinds}")


if __name__ == "__main__":
    main()
