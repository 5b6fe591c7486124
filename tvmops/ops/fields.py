"""Frozen records whose fields are checked and put in one normal form on construction."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from tvmops.errors import InputError, unknown
from tvmops.ops.views import MAX_RANK

Parser = Callable[[str, Any], Any]
INT32_MAX = 2**31 - 1


def parsed(parser: Parser, default: Any = dataclasses.MISSING) -> Any:
    """A dataclass field that `parser(name, value)` checks and normalizes."""
    return dataclasses.field(default=default, metadata={"parser": parser}, kw_only=True)


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Fields:
    """The base of operators and their parameters. Subclasses declare each field with `parsed`."""

    def __init__(self, /, **given: Any) -> None:
        fields = {field.name: field for field in dataclasses.fields(self)}
        for name in given.keys() - fields.keys():
            raise unknown(f"{type(self).__name__} field", name, fields)
        for name, field in fields.items():
            value = given.get(name, field.default)
            if value is dataclasses.MISSING:
                raise InputError(f"{type(self).__name__} needs the field {name!r}")
            object.__setattr__(self, name, value if value is field.default else field.metadata["parser"](name, value))
        self._check()

    def _check(self) -> None:
        """Checks that involve several fields."""

    def _settle(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def replace(self, **changes: Any) -> Self:
        """A copy with other values for some fields."""
        return type(self)(**self._given() | changes)

    def _given(self) -> dict[str, Any]:
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return {field.name: value for field, value in values if value != field.default}

    def to_dict(self) -> dict[str, Any]:
        """The fields that differ from their defaults, as plain data."""
        return {name: value.to_dict() if isinstance(value, Fields) else value for name, value in self._given().items()}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self._given().items())})"


def refuse(name: str, value: object, accepted: str) -> InputError:
    return InputError(f"{name} is {value!r}, but must be {accepted}")


def is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)


def text_keys(name: str, value: Mapping[Any, Any]) -> dict[str, Any]:
    if not all(isinstance(key, str) for key in value):
        raise refuse(name, value, "a table of named fields")
    return dict(value)


def integer(low: int, high: int = INT32_MAX) -> Parser:
    def parse(name: str, value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
            raise refuse(name, value, f"an integer from {low} to {high}")
        return int(value)

    return parse


def integers(low: int, lengths: Sequence[int], accepted: str) -> Parser:
    """Integers, repeated up to the last of `lengths`. A length of 1 admits a bare integer."""
    element = integer(low)

    def parse(name: str, value: Any) -> tuple[int, ...]:
        items = list(value) if is_sequence(value) else [value]
        try:
            if len(items) in lengths:
                return tuple(element(name, item) for item in items) * (lengths[-1] // len(items))
        except InputError:
            pass
        raise refuse(name, value, accepted)

    return parse


def real(name: str, value: Any) -> float:
    try:
        if not isinstance(value, bool) and isinstance(value, numbers.Real) and not math.isnan(value):
            return float(value)
    except OverflowError:
        pass
    raise refuse(name, value, "a number")


def boolean(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise refuse(name, value, "true or false")
    return bool(value)


def choice(*accepted: str) -> Parser:
    """One of some names, in any letter case."""
    names = {option.lower(): option for option in accepted}

    def parse(name: str, value: Any) -> str:
        if not isinstance(value, str) or value.lower() not in names:
            raise unknown(name, value, accepted)
        return names[value.lower()]

    return parse


def dtype_choice(*accepted: str) -> Parser:
    """Like `choice`, and also takes NumPy's own dtypes."""

    def parse(name: str, value: Any) -> str:
        if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.number | np.bool_)):
            value = np.dtype(value).name
        return choice(*accepted)(name, value)

    return parse


def any_shape(name: str, value: Any) -> tuple[int, ...]:
    if not is_sequence(value) or len(value) > MAX_RANK:
        raise refuse(name, value, f"up to {MAX_RANK} positive integers")
    return tuple(integer(1)(f"an extent of {name}", extent) for extent in value)


def each(parser: Parser) -> Parser:
    """A list of any length."""

    def parse(name: str, value: Any) -> tuple[Any, ...]:
        if not is_sequence(value):
            raise refuse(name, value, "a list")
        return tuple(parser(f"each of {name}", item) for item in value)

    return parse


def axis_of(shape: Sequence[int], axis: int) -> int:
    """A negative `axis` counts from the end."""
    return integer(-len(shape), len(shape) - 1)("axis", axis) % len(shape)


def axes_of(shape: Sequence[int], axes: Sequence[int]) -> tuple[int, ...]:
    """In order, and each once."""
    return tuple(sorted({axis_of(shape, axis) for axis in axes}))


def check_broadcast(*shapes: Sequence[int]) -> None:
    if len(set(map(len, shapes))) > 1 or any(len({1, *extents}) > 2 for extents in zip(*shapes, strict=True)):
        raise InputError(f"of the shapes {list(shapes)}, each must be one that broadcasts with the others")
