"""An operator that a user defines in TE."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from tvmops.errors import InputError
from tvmops.ops.arguments import as_array, checked_copy
from tvmops.ops.base import Operator, operator
from tvmops.ops.fields import Fields, any_shape, dtype_choice, each, integer, is_sequence, parsed, refuse
from tvmops.ops.typed import ALL_DTYPES
from tvmops.ops.views import View

_shapes, _dtypes = each(any_shape), each(dtype_choice(*ALL_DTYPES, "float64"))


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise refuse(name, value, "text")
    return value


@operator
class Custom(Operator):
    """`function` takes a `te.Tensor` for each of `shapes`, and returns one or a list of them. It is called once, here.

    `dtype` is that of all inputs, or a list with one for each. `reference` is the same function on NumPy arrays, which
    kernels are checked against; without it, they are checked against what stock TVM makes of the definition. Checks
    draw normal floats and integers of any value, unless `example` gives an array for each input.

    Two are equal, and share their tuning records, if their functions build the same TE graph.
    """

    shapes: tuple[tuple[int, ...], ...] = parsed(_shapes)
    dtypes: tuple[str, ...] = parsed(_dtypes)
    output_shapes: tuple[tuple[int, ...], ...] = parsed(_shapes)
    output_dtypes: tuple[str, ...] = parsed(_dtypes)
    operations: int = parsed(integer(0, 2**63))
    digest: str = parsed(_text)  # of the TE graph

    # One that comes from a tuning log has none of these.
    name, graph, reference, example = "custom", "", None, None

    def __init__(
        self,
        function: Callable[..., Any],
        shapes: Sequence[Sequence[int]],
        dtype: Any = "float32",
        reference: Callable[..., Any] | None = None,
        *,
        example: Sequence[Any] | None = None,
    ) -> None:
        from tvmops.ops.custom.definition import trace

        for name, value in (("function", function), ("reference", reference or callable)):
            if not callable(value):
                raise refuse(name, value, "a function")
        if not is_sequence(shapes) or not len(shapes) or not all(map(is_sequence, shapes)):
            raise refuse("shapes", shapes, "a list with the shape of each input, such as [(2, 3)]")
        shapes = _shapes("shapes", shapes)
        dtypes = _dtypes("dtype", dtype if is_sequence(dtype) else [dtype] * len(shapes))
        if len(dtypes) != len(shapes):
            raise refuse("dtype", dtype, f"one dtype, or one for each of the {len(shapes)} inputs")
        graph, facts = trace(function, shapes, dtypes)
        super().__init__(shapes=shapes, dtypes=dtypes, digest=hashlib.sha256(graph.encode()).hexdigest()[:32], **facts)
        name = re.sub(r"\W", "", getattr(function, "__name__", ""), flags=re.ASCII)[:64]
        own = {"name": name or "custom", "graph": graph, "reference": reference, "example": self._checked(example)}
        vars(self).update(own)

    def _checked(self, example: Sequence[Any] | None) -> list[np.ndarray] | None:
        if example is None:
            return None
        if not isinstance(example, list | tuple) or len(example) != len(self.shapes):
            raise InputError(f"example must be a list with an array for each of the {len(self.shapes)} inputs")
        return [
            checked_copy("example", as_array("example", x), view) for x, view in zip(example, self.inputs, strict=True)
        ]

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        op = cls.__new__(cls)
        Fields.__init__(op, **fields)
        return op

    def _check(self) -> None:
        if not 0 < len(self.shapes) == len(self.dtypes) or not 0 < len(self.output_shapes) == len(self.output_dtypes):
            raise InputError("a Custom needs inputs and outputs, with a shape and a dtype for each")
        super()._check()

    @cached_property
    def inputs(self) -> tuple[View, ...]:
        return tuple(map(View.dense, self.shapes, self.dtypes))

    @cached_property
    def outputs(self) -> tuple[View, ...]:
        return tuple(map(View.dense, self.output_shapes, self.output_dtypes))

    @property
    def flop(self) -> int:
        return self.operations

    def __getstate__(self) -> dict[str, Any]:
        """What a compiler's process needs. The user's functions may be lambdas, which do not pickle."""
        return {name: value for name, value in vars(self).items() if name not in ("reference", "example")}

    def __repr__(self) -> str:
        return f"Custom({self.name}, {list(self.shapes)}, dtype={list(self.dtypes)}, digest={self.digest!r})"
