"""ONNX's elementwise operators that are no activations, and those on integers and booleans."""

import functools
import math
from functools import partial

from onnx import TensorProto, helper

from tvmops.frontends.arithmetic import cast, power
from tvmops.frontends.onnx.node import Handler, OnnxNode
from tvmops.frontends.values import Constant, Value, plain_number


def _function(name: str, node: OnnxNode) -> Value:
    return node.calculate(name, *node.plain_inputs)


def _folded(name: str, node: OnnxNode) -> Value:
    """Of any number of inputs."""
    return functools.reduce(partial(node.calculate, name), node.plain_inputs)


def _cast_to(dtype: str, node: OnnxNode) -> Value:
    node.attributes.ignore("saturate", "round_mode")  # for 8-bit floats
    return cast(node.builder, node.plain(0), "float32" if dtype == "float16" else plain_number(dtype).dtype)


def _cast(node: OnnxNode) -> Value:
    return _cast_to(helper.tensor_dtype_to_np_dtype(node.attributes["to"] or TensorProto.STRING).name, node)


def _cast_like(node: OnnxNode) -> Value:
    model = node.operand(1)
    is_typed_constant = isinstance(model, Constant) and model.scale is None
    return _cast_to(model.data.dtype.name if is_typed_constant else node.plain(1).number.dtype, node)  # type: ignore[union-attr]


def clip(node: OnnxNode) -> Value:
    x = node.plain(0)
    for position, function in (1, "maximum"), (2, "minimum"):
        x = node.calculate(function, x, node.plain(position)) if node.given(position) else x
    return x


def _is_infinite(node: OnnxNode) -> Value:
    # Nothing equals NaN.
    sides = (("detect_negative", -math.inf), ("detect_positive", math.inf))
    values = (value if node.attributes.get(name, 1) else math.nan for name, value in sides)
    return node.calculate("or", *(node.calculate("equal", node.plain(0), value) for value in values))


_FUNCTIONS = {
    **{kind: kind.lower() for kind in ("Exp", "Expm1", "Log", "Log1p", "Erf", "Floor", "Ceil", "Round", "Sign")},
    **{kind: kind.lower() for kind in ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan")},
    **{kind: kind.lower() for kind in ("Sinh", "Cosh", "Asinh", "Acosh", "Atanh")},
    **{kind: kind.lower() for kind in ("Equal", "Less", "Greater", "And", "Or", "Not")},
    **{f"Bitwise{kind}": f"bit_{kind.lower()}" for kind in ("And", "Or", "Xor", "Not")},
    **{"LessOrEqual": "less_equal", "GreaterOrEqual": "greater_equal", "Xor": "not_equal"},
    **{"Neg": "negate", "IsNaN": "is_nan"},
}

HANDLERS: dict[str, Handler] = {
    **{kind: partial(_function, name) for kind, name in _FUNCTIONS.items()},
    "Max": partial(_folded, "maximum"),
    "Min": partial(_folded, "minimum"),
    "Mean": lambda node: node.calculate("divide", _folded("add", node), len(node.inputs)),
    "Mod": lambda node: _function("remainder" if node.attributes.get("fmod") else "modulo", node),
    "Pow": lambda node: power(node.builder, *node.plain_inputs),
    "Reciprocal": lambda node: node.calculate("divide", 1, node.plain(0)),
    "IsInf": _is_infinite,
    "Where": lambda node: node.calculate("where", *map(node.plain, (1, 2, 0))),
    "Cast": _cast,
    "CastLike": _cast_like,
}
ON_INTEGERS: dict[str, Handler] = {
    "Add": partial(_function, "add"),
    "Sub": partial(_function, "subtract"),
    "Mul": partial(_function, "multiply"),
    "Div": partial(_function, "divide"),
    "Abs": partial(_function, "abs"),
    "Relu": lambda node: node.calculate("maximum", node.plain(0), 0),
    "Clip": clip,
}
