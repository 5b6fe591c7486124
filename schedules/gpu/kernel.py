"""A GPU kernel under construction: a stage whose task is a work-group, with work items, local memory and barriers."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tvm import te, tirx

from tvmops.compute.primitives import Expr, Scatter, Tensor
from tvmops.compute.tiling import unravel
from tvmops.schedules.gpu.spaces.base import Launch
from tvmops.schedules.nests import registers
from tvmops.schedules.program import Program, Stage, Statement


class Kernel(Stage):
    """`task` numbers the work-groups and `item` the work items in one. `program` is the host's part, which packs."""

    def __init__(self, program: Program, launch: Launch) -> None:
        super().__init__("kernel", [launch.groups], ())
        op = program.op
        self.program, self.launch = program, launch
        self.input = te.placeholder((op.input.size,), op.dtype, "input")
        self.output = te.placeholder((op.output.size,), op.dtype, "output")
        self.item = tirx.Var("item", "int32")
        self._variables.append(self.item)
        self.tables: list[Tensor] = []  # what it reads of the packed region
        self.image: Tensor = None  # the one of those that is an image, with a row for each index of its second axis
        self.arrays: list[tuple[Tensor, str]] = []  # with their scopes

    def items(self, channel_items: int, pixel_items: int) -> list[Expr]:
        """This work item's (channel, pixel) place. Neighbours run along the input's fastest axis."""
        if self.program.op.layout == "NHWC":
            return [self.let(digit) for digit in unravel(self.item, pixel_items, channel_items)[::-1]]
        return [self.let(digit) for digit in unravel(self.item, channel_items, pixel_items)]

    def private(self, name: str, shape: Sequence[int], dtype: str) -> Tensor:
        return self._array(name, shape, dtype, "local")

    def shared(self, name: str, shape: Sequence[int], dtype: str) -> Tensor:
        """In the work-group's memory, which OpenCL calls local."""
        return self._array(name, shape, dtype, "shared")

    def _array(self, name: str, shape: Sequence[int], dtype: str, scope: str) -> Tensor:
        self.arrays.append((te.placeholder(shape, dtype, name), scope))
        return self.arrays[-1][0]

    def flat(self, tensor: Tensor) -> Tensor:
        """The same memory with one axis."""
        return te.placeholder((elements(tensor),), tensor.dtype, tensor.op.name)

    def assign(self, into: Tensor, value: Callable[..., Expr]) -> None:
        """Sets each element of a private array."""
        self.store(te.compute(into.shape, value, name="next"), into, lambda *index: index)

    def store(
        self,
        values: Tensor,
        into: Tensor,
        place: Callable[..., Sequence[Expr]],
        where: Callable[..., Expr] | None = None,
    ) -> None:
        self.emit(Scatter(values, into, place, where), registers())

    def call(self, function: str, *arguments: Expr) -> None:
        """Of a function in the API's preamble."""
        self._bodies[-1].append(tirx.Evaluate(tirx.call_extern("int32", function, *arguments)))

    def element(self, tensor: Tensor, *index: Expr) -> Expr:
        """An element outside any TE tile."""
        return tirx.BufferLoad(tirx.decl_buffer(tensor.shape, tensor.dtype, tensor.op.name), list(index))

    def barrier(self) -> None:
        self._bodies[-1].append(tirx.Evaluate(tirx.call_intrin("int32", "tirx.tvm_storage_sync", "shared")))

    @contextmanager
    def _scope(self, wrap: Callable[[Statement], Statement]) -> Iterator[None]:
        known = len(self._variables)
        with super()._scope(wrap):
            yield
        del self._variables[known:]

    @contextmanager
    def unrolled(self, count: int) -> Iterator[Expr]:
        index = tirx.Var(f"u{len(self._variables)}", "int32")
        self._variables.append(index)
        with self._scope(lambda body: tirx.For(index, 0, count, tirx.ForKind.UNROLLED, body)):
            yield index

    @property
    def statements(self) -> list[Statement]:
        return self._bodies[0]


def copied(shape: Sequence[int], element: Callable[..., Expr], name: str = "copied") -> Tensor:
    """A tile that only moves data, which makes its rows vector loads or stores on every API."""
    return te.compute(tuple(shape), element, name=name)


def below(index: Expr, end: int, reach: int) -> Any:
    """Whether `index`, which stays under `reach`, is under `end`."""
    return True if reach <= end else index < end


def all_of(*conditions: Any) -> Any:
    needed = [condition for condition in conditions if condition is not True]
    return tirx.all(*needed) if needed else True


def elements(tensor: Tensor) -> int:
    return math.prod(int(extent) for extent in tensor.shape)
