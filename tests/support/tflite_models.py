"""Small TFLite models."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tvmops import load_model
from tvmops.bench.rivals.tflite_writer import TfliteWriter

SAME, VALID, RELU, RELU6 = schema.Padding.SAME, schema.Padding.VALID, 1, 3


class Maker(TfliteWriter):
    """Tensors of one dtype, with random scales and zero points."""

    def __init__(self, folder, dtype, seed=0):
        super().__init__()
        self.path, self.dtype, self.rng = folder / "model.tflite", dtype, np.random.default_rng(seed)
        self.numbers, self.inputs = {}, []

    def image(self, *shape, like=None, number=None):
        if self.dtype == "float32":
            return self.tensor(shape, self.dtype)
        zero_point = int(self.rng.integers(64, 192)) + np.iinfo(self.dtype).min
        number = number or self.numbers.get(like) or (self.rng.uniform(0.02, 0.08), zero_point)
        self.numbers[index := self.tensor(shape, self.dtype, *number)] = number
        return index

    def input(self, *shape):
        self.inputs.append(self.image(*shape))
        return self.inputs[-1]

    def filters(self, x, shape, axis=0, stored=None, per_channel=True):
        """The weights and the bias."""
        dtype, count = stored or self.dtype, shape[axis]
        spread = np.sqrt(count / np.prod(shape))
        scale = self.rng.uniform(0.01, 0.02, count if dtype == "int8" and per_channel else 1) * spread
        if dtype.startswith("float"):
            weights = self.constant(self.rng.normal(0, spread, shape).astype(dtype))
            weights = self.operator("DEQUANTIZE", [weights], self.image(*shape)) if dtype == "float16" else weights
        else:
            zero_point = 0 if dtype == "int8" else 121
            values = self.rng.integers(-120, 120, shape) + zero_point
            weights = self.constant(values.astype(dtype), scale, zero_point, axis)
        if self.dtype == "float32":
            return weights, self.constant(self.rng.normal(0, 1, count).astype("float32"))
        return weights, self.constant(self.rng.integers(-999, 999, count, "int32"), scale * self.numbers[x][0])

    def integers(self, *values):
        return self.constant(np.int32(values))

    def load(self, *outputs, **options):
        self.path.write_bytes(self.serialize(self.inputs, outputs))
        return load_model(self.path, **options)

    def residual_block(self, stored=None):
        x = self.input(1, 12, 12, 3)
        x = self.operator("PAD", [x, self.integers([0, 0], [0, 1], [0, 1], [0, 0])], self.image(1, 13, 13, 3, like=x))
        options = schema.Conv2DOptionsT(VALID, 2, 2, RELU6)
        x = self.operator("CONV_2D", [x, *self.filters(x, (16, 3, 3, 3), 0, stored)], self.image(1, 6, 6, 16), options)
        options = schema.DepthwiseConv2DOptionsT(SAME, 1, 1, 2, RELU, 2, 1)
        filters = self.filters(x, (1, 3, 3, 32), 3, stored)
        y = self.operator("DEPTHWISE_CONV_2D", [x, *filters], self.image(1, 6, 6, 32), options)
        options = schema.Conv2DOptionsT(SAME, 1, 1)
        y = self.operator("CONV_2D", [y, *self.filters(y, (16, 1, 1, 32), 0, stored)], self.image(1, 6, 6, 16), options)
        return self.operator("ADD", [x, y], self.image(1, 6, 6, 16), schema.AddOptionsT(RELU))

    def logits(self, stored=None):
        x = self.operator("HARD_SWISH", [self.residual_block(stored)], self.image(1, 6, 6, 16))
        x = self.operator("MEAN", [x, self.integers(1, 2)], self.image(1, 16), schema.ReducerOptionsT())
        filters, options = self.filters(x, (10, 16), 0, stored), schema.FullyConnectedOptionsT()
        return self.operator("FULLY_CONNECTED", [x, *filters], self.image(1, 10), options)

    def softmax(self, x, *shape, beta=1.0):
        result = self.image(*shape, number=(1 / 256, -128 if self.dtype == "int8" else 0))
        return self.operator("SOFTMAX", [x], result, schema.SoftmaxOptionsT(beta))
