"""A kernel under construction: its buffers, and stages whose loops enclose scheduled TE tiles."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np
from tvm import ir, te, tirx

from tvmops.compute.primitives import Expr, Scatter, Tensor
from tvmops.compute.tiling import Blocks, Tiles, maximum, unravel
from tvmops.ops import Operator, Sweep
from tvmops.ops.base import MAX_ELEMENTS
from tvmops.ops.geometry import Extent
from tvmops.schedules.nests import Schedule, lower_nest, prefetch_of
from tvmops.targets import Target

Statement = Any
FollowUp = Callable[["Program"], Sequence["Step"]]
Indices = TypeVar("Indices", Sweep, Tiles)


class Home(NamedTuple):
    """Where a placeholder lives: a region of `codegen.manifest`, and how many elements it takes there."""

    region: str
    dtype: str
    elements: Extent


class Step(NamedTuple):
    """Elementwise work on the way to the output. Each operand is flat, with one element or one for each output."""

    apply: Callable[..., Expr]  # of the value, and an element of each operand
    operands: Sequence[Tensor]


class Stage:
    """A function that runs one task. Tasks are numbered through the `grid`, and `position` is this task's place."""

    def __init__(self, name: str, grid: Sequence[Extent], shape: Sequence[Expr], steps: Sequence[Step] = ()) -> None:
        self.name, self.shape, self.tasks, self._steps = name, shape, math.prod(grid), steps
        self.task = tirx.Var("task", "int32")
        self.pointers: dict[str, Expr] = {}
        self._variables = [self.task, *shape]
        self._bodies: list[list[Statement]] = [[]]
        self.position = [self.let(digit) for digit in unravel(self.task, *grid)]

    def let(self, value: Extent) -> Extent:
        """Computes an index once, which also keeps the tiles' own expressions short."""
        if isinstance(value, tirx.IntImm) and str(value.ty.dtype) == "int32":
            return value.value
        if isinstance(value, int | tirx.Var):
            return value
        value = tirx.convert(value)
        self._variables.append(tirx.Var(f"v{len(self._variables)}", value.ty))
        self._bodies[-1].append(tirx.Bind(self._variables[-1], value))
        return self._variables[-1]

    def let_all(self, indices: Indices) -> Indices:
        return type(indices)(*map(self.let, indices))

    def share(self, blocks: Blocks, block: Extent) -> tuple[Extent, Extent]:
        """The (count, first) of a block's tiles, as `loop` takes them."""
        return self.let(blocks.length(block)), self.let(blocks.first(block))

    def covered(self, tiles: Tiles, count: Extent, first: Extent) -> tuple[Extent, Extent]:
        """The (first, count) of the elements under some tiles."""
        begin = self.let(tiles.start(first))
        end = tiles.start(first + count - 1) + tiles.size
        return begin, self.let(end - begin if tiles.may_overlap else count * tiles.size)

    def load(self, tensor: Tensor, index: Expr) -> Expr:
        """An int32 from memory, for use as an index or an extent."""
        return self.let(tirx.BufferLoad(self._declare(tensor), [index]))

    def prefetch(self, tensor: Tensor, indices: Iterable[Expr]) -> None:
        """Asks for the cache lines of some elements, which need not exist."""
        buffer = self._declare(tensor)
        self._bodies[-1] += [prefetch_of(tirx.BufferLoad(buffer, [index])) for index in indices]

    def _declare(self, tensor: Tensor) -> Any:
        buffer = tirx.decl_buffer((MAX_ELEMENTS,), tensor.dtype, tensor.op.name)
        self._bodies[-1].append(tirx.DeclBuffer(buffer, data=self._pointer(tensor)))
        return buffer

    @contextmanager
    def _scope(self, wrap: Callable[[Statement], Statement]) -> Iterator[None]:
        self._bodies.append([])
        yield
        body = _sequence(self._bodies.pop())
        self._bodies[-1].append(wrap(body))

    @contextmanager
    def loop(self, count: Extent, first: Extent = 0) -> Iterator[Extent]:
        if isinstance(count, int) and count == 1:
            yield first
            return
        index = tirx.Var(f"i{len(self._variables)}", "int32")
        self._variables.append(index)
        with self._scope(lambda body: tirx.For(index, 0, count, tirx.ForKind.SERIAL, body)):
            yield self.let(first + index)

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self._scope(lambda body: tirx.IfThenElse(tirx.convert(condition), body, None)):
            yield

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """Follows a `when` directly."""
        branch = self._bodies[-1].pop()
        with self._scope(lambda body: tirx.IfThenElse(branch.condition, branch.then_case, body)):
            yield

    def emit(self, scatter: Scatter, schedule: Schedule) -> None:
        for number, step in enumerate(self._steps if scatter.into.op.name == "output" else (), 1):
            scatter = _followed(scatter, step, f"followed_{number}", is_last=number == len(self._steps))
        self._bodies[-1].append(lower_nest(scatter, schedule, self._variables, self._pointer))

    def _pointer(self, tensor: Tensor) -> Expr:
        name = tensor.op.name
        if name not in self.pointers:
            self.pointers[name] = tirx.Var(name, ir.PointerType(ir.PrimType(str(tensor.dtype))))
        return self.pointers[name]

    @property
    def function(self) -> tirx.PrimFunc:
        body = _sequence([*self._bodies[0], tirx.Return(tirx.const(0, "int32"))])
        return tirx.PrimFunc([*self.pointers.values(), self.task, *self.shape], body, ir.PrimType("int32"))


def _followed(scatter: Scatter, step: Step, name: str, is_last: bool) -> Scatter:
    """Each step is a tensor of its own. As one expression, a chain would take exponential time to compile."""
    values, where = scatter.values, scatter.where

    def reader(operand: Tensor) -> Callable[..., Expr]:
        def element(*index: Expr) -> Expr:
            return operand[(0,) if operand.shape[0] == 1 else tuple(scatter.place(*index))]

        if is_last or not where:
            return element
        # Only the last step runs under the store's own test, and a value that is not stored has no place to read at.
        nothing = tirx.const(0, operand.dtype)
        return te.compute(values.shape, lambda *i: te.if_then_else(where(*i), element(*i), nothing), f"{name}_operand")

    reads = [values, *map(reader, step.operands)]
    result = te.compute(values.shape, lambda *index: step.apply(*(tirx.convert(read(*index)) for read in reads)), name)
    return scatter._replace(values=result)


def _sequence(statements: list[Statement]) -> Statement:
    if not statements:
        return tirx.Evaluate(0)
    return statements[0] if len(statements) == 1 else tirx.SeqStmt(statements)


class Program:
    """The stages of one operator. With `shape`, the variables (batch, height, width), they serve any input size.

    A tile cannot be longer than its axis. Where that is known only at run time, the program lists it in
    `requirements`, and a second, `narrow` program with tiles of 1 on those axes takes the other shapes.
    A `follow_up` is elementwise work, such as a residual addition, that is fused into each store to the output.
    """

    def __init__(
        self,
        op: Operator,
        target: Target,
        shape: Sequence[Expr] = (),
        narrow: bool = False,
        follow_up: FollowUp | None = None,
    ) -> None:
        self.op, self.target, self.shape, self.narrow = op, target, shape, narrow
        self.homes: dict[str, Home] = {}
        self.tables: dict[str, np.ndarray] = {}
        self.requirements: list[Expr] = []
        self.packing: list[Stage] = []
        self.stages: list[Stage] = []
        self.input = op.input._replace(batch=shape[0], height=shape[1], width=shape[2]) if shape else op.input
        self.output = op.output_for(self.input, maximum)
        self._steps = follow_up(self) if follow_up else ()

    def buffer(self, region: str, name: str, shape: Sequence[Extent], dtype: str) -> Tensor:
        """Only a flat buffer may have a size that depends on the input's."""
        name = f"{name}_{len(self.homes)}" if name in self.homes else name
        self.homes[name] = Home(region, dtype, math.prod(shape))
        return te.placeholder([n if isinstance(n, int) else MAX_ELEMENTS for n in shape], dtype, name)

    def table(self, name: str, values: np.ndarray) -> Tensor:
        tensor = self.buffer("constants", name, values.shape, values.dtype.name)
        self.tables[tensor.op.name] = values
        return tensor

    def tiles(self, extent: Extent, size: int) -> Tiles:
        if isinstance(extent, int):
            return Tiles(extent, min(size, extent))
        if size > 1 and not self.narrow:
            self.requirements.append(extent >= size)
        return Tiles(extent, 1 if self.narrow else size)

    def stage(self, name: str, *grid: Extent) -> Stage:
        self.stages.append(Stage(name, grid, self.shape, self._steps))
        return self.stages[-1]

    def packing_stage(self, name: str, *grid: int) -> Stage:
        self.packing.append(Stage(name, grid, ()))
        return self.packing[-1]
