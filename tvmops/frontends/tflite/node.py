"""A TFLite node, as its handler sees it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tvmops.frontends.source_node import Attributes, SourceNode
from tvmops.frontends.values import Operand, Unsupported, Value, value_of
from tvmops.ops import Activation

CLAMPS = {
    "RELU": Activation("relu"),
    "RELU_N1_TO_1": Activation("lu_bounded_relu", a=1, b=-1),
    "RELU6": Activation("relu6"),
    "RELU_0_TO_1": Activation("bounded_relu", a=1),
}


# By their numbers in ActivationFunctionType.
_FUSED = dict(enumerate([None, CLAMPS["RELU"], CLAMPS["RELU_N1_TO_1"], CLAMPS["RELU6"]]))


@dataclasses.dataclass
class TfliteNode(SourceNode):
    custom_options: bytes

    def integers(self, position: int, what: str) -> Any:
        return self.constant(position, what).data.astype("int64").tolist()

    def integer(self, position: int, what: str) -> int:
        return np.ravel(self.integers(position, what)).item()

    def elements(self, position: int = 0) -> Value:
        """For operators that work on the raw integers, and so give them the output's scale whatever the input's."""
        x = value_of(self.operand(position))
        if x.number.dtype != self.result.dtype and not (x.number.is_float and self.result.is_float):
            raise Unsupported("an output of another dtype than the input")
        return x if x.number.is_float else x._replace(number=self.result)

    @property
    def fused_activation(self) -> Activation | None:
        if self.attributes["fusedActivationFunction"] not in _FUSED:
            raise Unsupported("a fused activation other than a clamp")
        return _FUSED[self.attributes["fusedActivationFunction"]]


Handler = Callable[[TfliteNode], Operand | list[Value]]

# The table of options of each operator for which that is not its own name in camel case.
_OPTIONS = {
    **{"CONV_2D": "Conv2D", "DEPTHWISE_CONV_2D": "DepthwiseConv2D", "L2_NORMALIZATION": "L2Norm"},
    **{"MAX_POOL_2D": "Pool2D", "AVERAGE_POOL_2D": "Pool2D", "BATCH_MATMUL": "BatchMatMul"},
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL"), "Reducer"),
}


def options_of(kind: str, node: Any) -> Attributes:
    options, wanted = (
        node.builtinOptions,
        getattr(schema, f"{_OPTIONS.get(kind, kind.title().replace('_', ''))}OptionsT", None),
    )
    if options is None and node.builtinOptionsType not in vars(schema.BuiltinOptions).values():
        raise Unsupported(f"options of the unknown type {node.builtinOptionsType}")
    if wanted and vars(wanted()) and options is not None and not isinstance(options, wanted):
        raise Unsupported(f"another operator's options, {type(options).__name__.removesuffix('T')}")
    options = options or (wanted and wanted())
    return Attributes(vars(options), vars(type(options)())) if options else Attributes({}, {})
