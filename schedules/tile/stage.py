"""A function under construction, whose loops enclose scheduled TE tiles."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from tvm import ir, tirx

from tvmops.definition.primitives import Expr, TeTensor
from tvmops.ops import Sweep
from tvmops.ops.geometry import Extent, unravel
from tvmops.ops.views import MAX_ELEMENTS
from tvmops.schedules.tile.nests import Scatter, Schedule, lower_nest, prefetch_of
from tvmops.schedules.tile.tiling import Blocks, Tiles

Statement = Any


Indices = TypeVar("Indices", Sweep, Tiles)


class Stage:
    """A function that runs one task. Tasks are numbered through the `grid`, and `position` is this task's place.

    `finish` sees each tile before it is stored.
    """

    def __init__(
        self,
        name: str,
        grid: Sequence[Extent],
        shape: Sequence[Expr],
        finish: Callable[[Scatter], Scatter] | None = None,
    ) -> None:
        self.name, self.shape, self.tasks, self._finish = name, shape, math.prod(grid), finish
        self.task = tirx.Var("task", "int32")
        self.pointers: dict[str, Expr] = {}
        self._declared: dict[str, Any] = {}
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

    def load(self, tensor: TeTensor, index: Expr) -> Expr:
        """An int32 from memory, for use as an index or an extent."""
        return self.let(tirx.BufferLoad(self.declare(tensor), [index]))

    def prefetch(self, tensor: TeTensor, indices: Iterable[Expr]) -> None:
        """Asks for the cache lines of some elements, which need not exist."""
        buffer = self.declare(tensor)
        self._bodies[-1] += [prefetch_of(tirx.BufferLoad(buffer, [index])) for index in indices]

    def declare(self, tensor: TeTensor) -> Any:
        """The tensor as a flat TIR buffer."""
        name = tensor.op.name
        if name not in self._declared:
            self._declared[name] = tirx.decl_buffer((MAX_ELEMENTS,), tensor.dtype, name)
            self._bodies[0].insert(0, tirx.DeclBuffer(self._declared[name], data=self._pointer(tensor)))
        return self._declared[name]

    def allocate(self, name: str, elements: int, dtype: str) -> Any:
        """A flat TIR buffer on the stack. It lives in registers if its indices are constants after unrolling."""
        buffer = tirx.decl_buffer((elements,), dtype, name)
        self._bodies[-1].append(tirx.AllocBuffer(buffer))
        return buffer

    def write(self, buffer: Any, index: Expr, value: Expr) -> None:
        self._bodies[-1].append(tirx.BufferStore(buffer, value, [index]))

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
    def unrolled(self, count: int, is_vector: bool = False) -> Iterator[Extent]:
        """A loop that becomes straight code, or the lanes of a vector."""
        if count == 1:
            yield 0
            return
        index = tirx.Var(f"u{len(self._variables)}", "int32")
        self._variables.append(index)
        kind = tirx.ForKind.VECTORIZED if is_vector else tirx.ForKind.UNROLLED
        with self._scope(lambda body: tirx.For(index, 0, count, kind, body)):
            yield index
        self._variables = [variable for variable in self._variables if variable is not index]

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
        scatter = self._finish(scatter) if self._finish else scatter
        self._bodies[-1].append(lower_nest(scatter, schedule, self._variables, self._pointer))

    def _pointer(self, tensor: TeTensor) -> Expr:
        name = tensor.op.name
        if name not in self.pointers:
            self.pointers[name] = tirx.Var(name, ir.PointerType(ir.PrimType(str(tensor.dtype))))
        return self.pointers[name]

    @property
    def function(self) -> tirx.PrimFunc:
        body = _sequence([*self._bodies[0], tirx.Return(tirx.const(0, "int32"))])
        return tirx.PrimFunc([*self.pointers.values(), self.task, *self.shape], body, ir.PrimType("int32"))


def _sequence(statements: list[Statement]) -> Statement:
    if not statements:
        return tirx.Evaluate(0)
    return statements[0] if len(statements) == 1 else tirx.SeqStmt(statements)
