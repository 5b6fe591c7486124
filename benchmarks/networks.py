"""Whole models end to end: checks each against its own runtime, tunes it, and times it beside the other runtimes.

    python benchmarks/networks.py DIR/*.onnx more/*.tflite --input DIR/photographs.npy --budget 60 --log nets.jsonl

make_models.py fills DIR. An 8-bit TFLite model is timed with both roundings. With --twins, a float ONNX model is
also written as a TFLite file with the same layers and weights, on which LiteRT is compared with tvmops.
"""

import argparse
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

import tvmops
from tvmops.bench.models import time_model
from tvmops.bench.rivals.runtimes import READERS, TITLES
from tvmops.bench.rivals.tflite_writer import TfliteWriter
from tvmops.cli import main as command
from tvmops.graph.nodes import Node
from tvmops.ops import Convolution, GlobalAvgPool
from tvmops.ops.elementwise.spec import Binary
from tvmops.ops.movement.spec import Transpose
from tvmops.ops.pooling.spec import Pool
from tvmops.tuning.site import open_site


class Translation(TfliteWriter):
    """The layers of ResNet and MobileNet as a converter would write them, with an NHWC input."""

    def __init__(self, model: tvmops.Model) -> None:
        super().__init__()
        first, *rest = model.nodes
        assert isinstance(first.op, Transpose)
        source = self.image(rest[0].op.input_shape)
        self.tensors = {first.outputs[0].buffer: source}
        for node in rest:
            self.tensors[node.outputs[0].buffer] = self.layer(node)
        self.content = self.serialize([source], [self.tensors[port.buffer] for port in model.outputs])

    def image(self, shape: tuple[int, ...]) -> int:
        return self.tensor(shape, "float32")

    def shape(self, x: int) -> tuple[int, ...]:
        return tuple(self.graph.tensors[x].shape)

    def layer(self, node: Node) -> int:
        x, *operands = (self.tensors[tensor.buffer] for tensor in node.reads)
        for op in (node.op, *(step.op for step in node.epilogue)):
            name = op.activation.name if op.activation else None
            fused = {"fusedActivationFunction": schema.ActivationFunctionType.RELU * (name == "relu")}
            if isinstance(op, Convolution | Pool):
                x = self.windowed(op, node, x, fused)
            elif isinstance(op, GlobalAvgPool):
                axes = self.constant(np.int32([1, 2]))
                x = self.operator("MEAN", [x, axes], self.image(op.output_shape), schema.ReducerOptionsT(True))
            elif isinstance(op, Binary):
                kind, options = ("ADD", schema.AddOptionsT) if op.function == "add" else ("MUL", schema.MulOptionsT)
                x = self.operator(kind, [x, operands.pop(0)], self.image(self.shape(x)), options(**fused))
            if name == "hard_swish":
                x = self.operator("HARD_SWISH", [x], self.image(self.shape(x)))
            elif name == "hard_sigmoid":
                relu6 = schema.AddOptionsT(schema.ActivationFunctionType.RELU6)
                x = self.operator("ADD", [x, self.constant(np.float32([3]))], self.image(self.shape(x)), relu6)
                sixth = self.constant(np.float32([1 / 6]))
                x = self.operator("MUL", [x, sixth], self.image(self.shape(x)), schema.MulOptionsT())
            else:
                assert name in (None, "relu"), name
        return x

    def windowed(self, op: Convolution | Pool, node: Node, x: int, fields: dict[str, int]) -> int:
        fields = fields | {"padding": schema.Padding.SAME, "strideH": op.stride[0], "strideW": op.stride[1]}
        if isinstance(op, Pool):
            # Its windows may lie a pixel further on than the model's. That changes the outputs, not the work.
            options = schema.Pool2DOptionsT(filterHeight=op.kernel[0], filterWidth=op.kernel[1], **fields)
            return self.operator("MAX_POOL_2D", [x], self.image(op.output_shape), options)
        if op.sweeps != op.replace(padding="same").sweeps:
            amounts = np.int32([[0, 0], op.pads[::2], op.pads[1::2], [0, 0]])
            x = self.operator(
                "PAD", [x, self.constant(amounts)], self.image((op.input_shape + amounts.sum(1)).tolist())
            )
            fields["padding"] = schema.Padding.VALID
        kind, options, weights = "CONV_2D", schema.Conv2DOptionsT(**fields), node.weights
        if op.kind == "depthwise":
            kind, weights = "DEPTHWISE_CONV_2D", weights[None]
            options = schema.DepthwiseConv2DOptionsT(depthMultiplier=1, **fields)
        inputs = [x, self.constant(weights), self.constant(node.bias)]
        return self.operator(kind, inputs, self.image(op.output_shape), options)


def speed_ups(
    model: tvmops.Model, against: Sequence[str], threads: int, options: argparse.Namespace
) -> tuple[float, dict[str, float]]:
    """Our seconds, and how many times longer each rival takes."""
    cpus = sorted(os.sched_getaffinity(0))[-threads:]
    with open_site(None, "native", threads, cpus) as site:
        (ours, *others), _ = time_model(model, site, against, options.log, options.time, cpus, footprint=False)
    return ours.seconds, {rival.name: rival.seconds / ours.seconds for rival in others}


def measure(path: Path, rounding: str | None, threads: int, options: argparse.Namespace) -> str:
    model = tvmops.load_model(path, rounding=rounding)
    if options.budget:
        tvmops.tune(model, threads=threads, budget=options.budget, log=options.log, progress=False)
    seconds, ratios = speed_ups(model, READERS[model.format], threads, options)
    if options.twins and model.format == "onnx" and all(node.op.is_float for node in model.nodes):
        with tempfile.TemporaryDirectory() as folder:
            (twin := Path(folder, "twin.tflite")).write_bytes(Translation(model).content)
            ratios |= speed_ups(tvmops.load_model(twin), ["xnnpack"], threads, options)[1]
    cells = (f"{ratios[name]:.2f}×" if name in ratios else "" for name in TITLES.values())
    return f"| {path.name} | {rounding or ''} | {threads} | {seconds * 1e6:,.0f} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--input", type=Path, help="check each model whose input it fits on this stack of inputs")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--budget", type=float, default=0, help="seconds of tuning for each row (default: none)")
    parser.add_argument("--time", type=float, default=2, help="seconds of timing for each runtime")
    parser.add_argument("--twins", action="store_true", help="for ResNet and MobileNetV3; see above")
    parser.add_argument("--log", type=Path)
    options = parser.parse_args()
    for path in options.models if options.input else ():
        if tvmops.load_model(path).inputs[0].shape == np.load(options.input).shape[1:]:
            log = ["--log", str(options.log)] if options.log else []
            assert command(["validate", str(path), "--input", str(options.input), *log]) == 0
    headers = ["Model", "Rounding", "Threads", "tvmops µs", *TITLES.values()]
    print(f"| {' | '.join(headers)} |\n" + "|---" * len(headers) + "|")
    for path in options.models:
        has_two = tvmops.load_model(path).format == "tflite" and not tvmops.load_model(path).layers[0].op.is_float
        for rounding in ("tflite", "fp32") if has_two else (None,):
            for threads in options.threads:
                print(measure(path, rounding, threads, options), flush=True)


if __name__ == "__main__":
    main()
