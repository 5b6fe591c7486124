"""A GPU kernel under construction: a stage whose task is a work-group, with work items, local memory and barriers."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tvm import te, tirx

from tvmops.definition.primitives import Expr, TeTensor
from tvmops.ops.geometry import unravel
from tvmops.schedules.gpu.space import Grid
from tvmops.schedules.tile.nests import Scatter, registers
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.stage import Stage, Statement


class GpuStage(Stage):
    """One launch. `task` numbers the work-groups and `item` the work items in one. It adds itself to `program`.

    One that `reads_weights_early` calls `await_input` itself.
    """

    def __init__(self, program: Program, grid: Grid, reads_weights_early: bool = False) -> None:
        super().__init__("kernel", [grid.groups], (), self._with_epilogue)
        self.program, self.grid = program, grid
        self.input, self.output = program.inputs[0].tensor, program.outputs[0].tensor
        self.item = tirx.Var("item", "int32")
        self._variables.append(self.item)
        self.image: TeTensor = None  # a packed buffer that is an image, with a row for each index of its second axis
        self.arrays: list[tuple[TeTensor, str]] = []  # with their scopes
        self.overlay: TeTensor = None  # a shared array that may take the place of all others
        program.stages.append(self)
        if not reads_weights_early:
            self.await_input()

    def _with_epilogue(self, scatter: Scatter) -> Scatter:
        finished = self.program.with_epilogue(scatter, reads_first=True)
        if (values := finished.values) is scatter.values:
            return finished
        return finished._replace(values=copied(values.shape, lambda *index: values[index], "results"))

    @property
    def arguments(self) -> list[TeTensor]:
        """The program's buffers that it uses."""
        return [self.program.allocations[name].tensor for name in self.pointers if name in self.program.allocations]

    def items(self, channel_items: int, pixel_items: int, item: Expr = None) -> list[Expr]:
        """The (channel, pixel) place of this work item, or of `item`. Neighbours run along the input's fastest axis."""
        item = self.item if item is None else item
        if self.program.input.layout == "NHWC":
            return [self.let(digit) for digit in unravel(item, pixel_items, channel_items)[::-1]]
        return [self.let(digit) for digit in unravel(item, channel_items, pixel_items)]

    def private(self, name: str, shape: Sequence[int], dtype: str) -> TeTensor:
        return self._array(name, shape, dtype, "local")

    def shared(self, name: str, shape: Sequence[int], dtype: str) -> TeTensor:
        """In the work-group's memory, which OpenCL calls local."""
        return self._array(name, shape, dtype, "shared")

    def last_shared(self, name: str, shape: Sequence[int], dtype: str) -> TeTensor:
        """A shared array for the rest of the kernel, in which no earlier one is used."""
        self.barrier()
        self.overlay = self.shared(name, shape, dtype)
        return self.overlay

    def _array(self, name: str, shape: Sequence[int], dtype: str, scope: str) -> TeTensor:
        self.arrays.append((te.placeholder(shape, dtype, name), scope))
        return self.arrays[-1][0]

    def flat(self, tensor: TeTensor) -> TeTensor:
        """The same memory with one axis."""
        return te.placeholder((elements(tensor),), tensor.dtype, tensor.op.name)

    def assign(self, into: TeTensor, value: Callable[..., Expr]) -> None:
        """Sets each element of a private array."""
        self.store(te.compute(into.shape, value, name="next"), into, lambda *index: index)

    def store(
        self,
        values: TeTensor,
        into: TeTensor,
        place: Callable[..., Sequence[Expr]],
        where: Callable[..., Expr] | None = None,
    ) -> None:
        self.emit(Scatter(values, into, place, where), registers())

    def call(self, function: str, *arguments: Expr) -> None:
        """Of a function in the API's preamble."""
        self._bodies[-1].append(tirx.Evaluate(tirx.call_extern("int32", function, *arguments)))

    def element(self, tensor: TeTensor, *index: Expr) -> Expr:
        """Of a private or shared array. Unlike TE's own, it serves outside a tile too."""
        return tirx.BufferLoad(tirx.decl_buffer(tensor.shape, tensor.dtype, tensor.op.name), list(index))

    def address(self, tensor: TeTensor, *index: Expr) -> Expr:
        """Of an element, for `call`."""
        self._pointer(tensor)
        return tirx.address_of(self.element(tensor, *index))

    def await_input(self) -> None:
        """Comes before any access to a tensor. What precedes it may overlap the previous launch."""
        if self.program.target.gpu.overlaps_launches:
            self.call("await_previous_kernel")

    def barrier(self) -> None:
        self._bodies[-1].append(tirx.Evaluate(tirx.call_intrin("int32", "tirx.tvm_storage_sync", "shared")))

    @contextmanager
    def _scope(self, wrap: Callable[[Statement], Statement]) -> Iterator[None]:
        known = len(self._variables)
        with super()._scope(wrap):
            yield
        del self._variables[known:]

    @property
    def statements(self) -> list[Statement]:
        return self._bodies[0]


def copied(shape: Sequence[int], element: Callable[..., Expr], name: str = "copied") -> TeTensor:
    """A tile that only moves data, which makes its rows vector loads or stores on every API."""
    return te.compute(tuple(shape), element, name=name)


def below(index: Expr, end: int, reach: int) -> Any:
    """Whether `index`, which stays under `reach`, is under `end`."""
    return True if reach <= end else index < end


def all_of(*conditions: Any) -> Any:
    needed = [condition for condition in conditions if condition is not True]
    return tirx.all(*needed) if needed else True


def elements(tensor: TeTensor) -> int:
    return math.prod(int(extent) for extent in tensor.shape)
