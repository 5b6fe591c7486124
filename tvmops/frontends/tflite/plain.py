"""TFLite's operators that tvmops computes without scales.

A quantized one runs in float between dequantizing and quantizing, which may differ by 1 from LiteRT's integers.
"""

import functools
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tvmops.frontends.arithmetic import cast, power, rank, reduce
from tvmops.frontends.indexing import (
    gather,
)
from tvmops.frontends.products import matmul
from tvmops.frontends.tflite.node import Handler, TfliteNode
from tvmops.frontends.values import Value
from tvmops.graph.tensors import Number


def _requantized(handler: Callable[[TfliteNode], Value]) -> Handler:
    def handle(node: TfliteNode) -> Value:
        y = handler(node)
        return node.builder.convert(y, node.result) if y.number.is_float else y

    return handle


def _function(name: str, node: TfliteNode) -> Value:
    return node.calculate(name, *node.plain_inputs)


def _clamped(name: str, node: TfliteNode) -> Value:
    node.attributes.ignore("potScaleInt16")
    y, clamp = _function(name, node), node.fused_activation
    for function, bound in zip(("maximum", "minimum"), clamp.bounds or () if clamp else (), strict=False):
        y = node.calculate(function, y, bound) if math.isfinite(bound) else y
    return y


def _floor_divide(node: TfliteNode) -> Value:
    if node.plain(0).number.is_float:
        return node.calculate("floor", _function("divide", node))
    return _function("floor_divide", node)


def _cast(node: TfliteNode) -> Value:
    node.attributes.ignore("inDataType", "outDataType")  # The tensors tell them.
    return cast(node.builder, node.x._replace(number=Number(node.x.number.dtype)), node.result.dtype)


def _reduce(function: str, node: TfliteNode) -> Value:
    axes = np.ravel(node.integers(1, "axes")).tolist()
    return reduce(node.builder, function, node.plain(0), axes, node.attributes["keepDims"])


def _position_of_best(takes_least: bool, node: TfliteNode) -> Value:
    node.attributes.ignore("outputType")
    fields = {"takes_least": takes_least, "output_dtype": node.result.dtype}
    return rank(node.builder, node.x, node.integer(1, "axes"), keeps_axis=False, **fields)


def _top_k(node: TfliteNode) -> list[Value]:
    positions = rank(node.builder, node.x, -1, best=node.integer(1, "counts"), output_dtype="int32")
    return [gather(node.builder, node.elements(), positions, -1, by_element=True), positions]


def _l2_normalization(node: TfliteNode) -> Value:
    x = node.plain(0)
    norm = node.calculate("sqrt", reduce(node.builder, "sum", node.calculate("square", x), [-1]))
    return node.calculate("divide", x, node.calculate("maximum", norm, 1e-6))


def _batch_matmul(node: TfliteNode) -> Value:
    def side(position: int, option: str) -> Value:
        x = node.plain(position)
        *batch, rows, columns = range(len(x.shape))
        return node.builder.transpose(x, *batch, columns, rows) if node.attributes[option] else x

    return matmul(node.builder, side(0, "adjX"), side(1, "adjY"))


_SAME_NAMES = (
    *("EXP", "LOG", "RSQRT", "SIN", "COS", "FLOOR", "CEIL", "ROUND", "SIGN", "MAXIMUM", "MINIMUM", "PRELU"),
    *("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"),
)
_FUNCTIONS = {kind: kind.lower() for kind in _SAME_NAMES} | {"NEG": "negate", "FLOOR_MOD": "modulo"}
_FUNCTIONS |= {f"LOGICAL_{name.upper()}": name for name in ("and", "or", "not")}
_REDUCTIONS = {"SUM": "sum", "REDUCE_PROD": "product", "REDUCE_MAX": "max", "REDUCE_MIN": "min"}
_REDUCTIONS |= {"REDUCE_ANY": "max", "REDUCE_ALL": "min"}
_COMPUTED: dict[str, Callable[[TfliteNode], Value]] = {
    **{kind: partial(_function, name) for kind, name in _FUNCTIONS.items()},
    **{kind: partial(_reduce, name) for kind, name in _REDUCTIONS.items()},
    "DIV": partial(_clamped, "divide"),
    "FLOOR_DIV": _floor_divide,
    "POW": lambda node: power(node.builder, *node.plain_inputs),
    "SQUARED_DIFFERENCE": lambda node: node.calculate("square", _function("subtract", node)),
    "ADD_N": lambda node: functools.reduce(partial(node.calculate, "add"), node.plain_inputs),
    "SELECT_V2": lambda node: node.calculate("where", *map(node.plain, (1, 2, 0))),
    "L2_NORMALIZATION": _l2_normalization,
    "BATCH_MATMUL": _batch_matmul,
}

HANDLERS: dict[str, Handler] = {
    **{kind: _requantized(handler) for kind, handler in _COMPUTED.items()},
    "CAST": _cast,
    "ARG_MAX": partial(_position_of_best, False),
    "ARG_MIN": partial(_position_of_best, True),
    "TOPK_V2": _top_k,
}
ON_INTEGERS: dict[str, Handler] = {
    "ADD": partial(_clamped, "add"),
    "SUB": partial(_clamped, "subtract"),
    "MUL": partial(_clamped, "multiply"),
    "ABS": partial(_function, "abs"),
}
