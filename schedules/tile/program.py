"""A node's code under construction: its buffers and its stages."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from tvm import te, tirx

from tvmops.definition.graphs import as_float
from tvmops.definition.primitives import Expr, TeTensor
from tvmops.graph.signature import Argument, Signature
from tvmops.ops import Image, ImageOperator, View
from tvmops.ops.geometry import Extent
from tvmops.ops.views import MAX_ELEMENTS
from tvmops.schedules.tile.epilogue import followed
from tvmops.schedules.tile.nests import Scatter
from tvmops.schedules.tile.stage import Stage
from tvmops.schedules.tile.tiling import Tiles
from tvmops.targets import Target

# argument: one of the node's tensors. weights, bias: as the user gave them, for the packing stages alone.
# constants: the code's own tables. packed: written once by the packing stages.
# shared: workspace that all threads see. scratch: workspace of which each thread has its own.
Region = Literal["argument", "weights", "bias", "constants", "packed", "shared", "scratch"]


class Allocation(NamedTuple):
    """Where a placeholder lives, and how many elements it takes there."""

    tensor: TeTensor
    region: Region
    elements: Extent
    slot: int = 0  # of an argument
    lead: int = 0  # elements between the pointer that a kernel gets and the placeholder's first


class Stored(NamedTuple):
    """A flat placeholder, and a tensor in it."""

    tensor: TeTensor
    view: View


@dataclass(frozen=True)
class Picked:
    """Stands for a flat tensor whose elements lie in another."""

    source: TeTensor
    index: Callable[[Expr], Expr]

    def __getitem__(self, index: Expr) -> Expr:
        return self.source[self.index(index)]


class Program:
    """The stages of one node. With `shape`, the variables (batch, height, width), they serve any input size.

    A tile cannot be longer than its axis. Where that is known only at run time, the program lists it in
    `requirements`, and a second, `narrow` program with tiles of 1 on those axes takes the other shapes.
    """

    def __init__(self, signature: Signature, target: Target, shape: Sequence[Expr] = (), narrow: bool = False) -> None:
        self.op, self.target, self.shape, self.narrow = signature.op, target, shape, narrow
        self.allocations: dict[str, Allocation] = {}
        self.tables: dict[str, np.ndarray] = {}
        self.requirements: list[Expr] = []
        self.packing: list[Stage] = []
        self.stages: list[Stage] = []
        self._slots: dict[int, Stored] = {}
        inputs, outputs = signature.inputs, signature.outputs
        if shape:
            inputs, outputs = (
                (argument._replace(view=View(image.shape, argument.view.dtype, image.strides)),)
                for (argument,), image in ((inputs, self.input), (outputs, self.output))
            )
        self.inputs = [self._argument(argument, "input") for argument in inputs]
        self.outputs = [self._argument(argument, "output") for argument in outputs]
        self.epilogue = [(op, [x and self._argument(x, "operand") for x in xs]) for op, xs in signature.epilogue]
        if self.op.parameters:
            # First in its region, where the runtime looks: not zero if the weights could overflow the sums.
            self.status = self.buffer("packed", "status", (1,), "int32")

    @cached_property
    def input(self) -> Image:
        """Of an operator on images."""
        assert isinstance(self.op, ImageOperator)
        return self.op.input._replace(**dict(zip(("batch", "height", "width"), self.shape, strict=False)))

    @cached_property
    def output(self) -> Image:
        assert isinstance(self.op, ImageOperator)
        return self.op.output_for(self.input)

    def _argument(self, argument: Argument, name: str) -> Stored:
        slot, view, lead = argument
        if slot not in self._slots:
            tensor = self.buffer("argument", name, (view.span,), stored_dtype(view.dtype))
            self.allocations[tensor.op.name] = Allocation(tensor, "argument", view.span, slot, lead)
            self._slots[slot] = Stored(tensor, view)
        return self._slots[slot]

    def buffer(self, region: Region, name: str, shape: Sequence[Extent], dtype: str) -> TeTensor:
        """Only a flat buffer may have a size that depends on the input's."""
        name = f"{name}_{len(self.allocations)}" if name in self.allocations else name
        tensor = te.placeholder([n if isinstance(n, int) else MAX_ELEMENTS for n in shape], dtype, name)
        self.allocations[name] = Allocation(tensor, region, math.prod(shape))
        return tensor

    def parameter(self, name: Literal["weights", "bias"]) -> TeTensor:
        """Flat, and as the user gave it."""
        view = self.op.parameters[name]
        return self.buffer(name, name, (view.elements,), view.dtype)

    def table(self, name: str, values: np.ndarray) -> TeTensor:
        for other, known in self.tables.items():
            if (known.dtype, known.shape) == (values.dtype, values.shape) and known.tobytes() == values.tobytes():
                return self.allocations[other].tensor
        tensor = self.buffer("constants", name, values.shape, values.dtype.name)
        self.tables[tensor.op.name] = values
        return tensor

    def with_epilogue(self, scatter: Scatter, reads_first: bool = False) -> Scatter:
        """A tile for the output passes through the node's epilogue first, and takes the output's float type."""
        output, view = self.outputs[0]
        if scatter.into is not output:
            return scatter
        return scatter._replace(values=as_float(followed(scatter, view, self.epilogue, reads_first).values, view.dtype))

    def tiles(self, extent: Extent, size: int) -> Tiles:
        if isinstance(extent, int):
            return Tiles(extent, min(size, extent))
        if size > 1 and not self.narrow:
            self.requirements.append(extent >= size)
        return Tiles(extent, 1 if self.narrow else size)

    def stage(self, name: str, *grid: Extent) -> Stage:
        self.stages.append(Stage(name, grid, self.shape, self.with_epilogue))
        return self.stages[-1]

    def packing_stage(self, name: str, *grid: int) -> Stage:
        self.packing.append(Stage(name, grid, ()))
        return self.packing[-1]


def stored_dtype(dtype: str) -> str:
    """A boolean is a byte in memory."""
    return "int8" if dtype == "bool" else dtype


def programs_for(
    signature: Signature, target: Target, resizable: bool, build: Callable[[Program], None]
) -> list[Program]:
    """One, or for a resizable kernel also the narrow one if the first needs it."""
    shape = [tirx.Var(name, "int32") for name in ("batch", "height", "width")] if resizable else []
    programs: list[Program] = []
    while not programs or programs[-1].requirements:
        programs.append(Program(signature, target, shape, narrow=bool(programs)))
        build(programs[-1])
    return programs
