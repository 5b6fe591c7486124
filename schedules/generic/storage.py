"""A node's definition as formulas, with a place in memory for each tensor that they read."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from tvm import te

from tvmops.definition import define_all
from tvmops.definition.graphs import as_float, mapped
from tvmops.definition.primitives import TeTensor
from tvmops.ops import AnyConvolution, Quant, View
from tvmops.ops.elementwise.definition import apply
from tvmops.ops.geometry import Extent
from tvmops.schedules.generic.formula import Formula, reads_in
from tvmops.schedules.generic.inlining import formulas_of
from tvmops.schedules.generic.scalars import working_dtype
from tvmops.schedules.tile.filters import user_filters
from tvmops.schedules.tile.nests import Scatter, serial
from tvmops.schedules.tile.packing import flag_overflow
from tvmops.schedules.tile.program import Program, Region, Stored, stored_dtype


class Storage:
    """Where each TE tensor is. It goes by their operations, since TE refuses to compare two tensors of rank 0."""

    def __init__(self) -> None:
        self._places: dict[tuple[Any, int], Stored] = {}

    def __getitem__(self, tensor: TeTensor) -> Stored:
        return self._places[tensor.op, tensor.value_index]

    def __setitem__(self, tensor: TeTensor, stored: Stored) -> None:
        self._places[tensor.op, tensor.value_index] = stored

    def __contains__(self, tensor: TeTensor) -> bool:
        return (tensor.op, tensor.value_index) in self._places


def formulas_and_storage(program: Program) -> tuple[list[Formula], Storage]:
    """Producers come first. The storage has all but the inner tensors, which a schedule places itself."""
    storage = Storage()

    def placeholder(stored: Stored) -> TeTensor:
        storage[tensor := te.placeholder(stored.view.shape, stored.view.dtype, stored.tensor.op.name)] = stored
        return tensor

    arguments = zip([*program.inputs, *_packed_parameters(program)], program.op.arguments.values(), strict=True)
    outputs = define_all(program.op, *(as_float(placeholder(stored), view.dtype) for stored, view in arguments))
    for op, operands in program.epilogue:
        outputs = [mapped(partial(apply, op), [placeholder(x) if x else outputs[0] for x in operands])]
    # Each output gets a tensor of its own, which nothing else reads.
    outputs = [as_float(y, stored.view.dtype) for y, stored in zip(outputs, program.outputs, strict=True)]
    outputs = [mapped(lambda value: value, [output]) for output in outputs]
    for output, stored in zip(outputs, program.outputs, strict=True):
        storage[output] = stored
    formulas, tables = formulas_of(program.outputs, outputs, program.shape)
    for tensor, values in tables.items():
        storage[tensor] = Stored(program.table("table", values), View.dense(values.shape, values.dtype.name))
    return formulas, storage


def inner_tensor(
    program: Program, region: Region, tensor: TeTensor, shape: Sequence[Extent], order: Sequence[int]
) -> Stored:
    view = View.dense(shape, working_dtype(tensor.dtype), order)
    return Stored(program.buffer(region, "inner", (view.elements,), stored_dtype(view.dtype)), view)


def order_like_reads(formula: Formula, storage: Storage) -> list[int]:
    """An order for an inner tensor's axes: that of the largest stored tensor that its formula reads along them."""
    places = list(range(len(formula.indices)))
    reads = [
        read for read in reads_in(formula.statements) if read.tensor in storage and is_static(storage[read.tensor].view)
    ]
    if not reads:
        return places
    read = max(reads, key=lambda read: storage[read.tensor].view.elements)
    pairs = list(zip(read.indices, storage[read.tensor].view.strides, strict=True))

    def stride(place: int) -> float:
        name = formula.axes[place].name if place in formula.axes else ""
        return min((stride for i, stride in pairs if name in formula.axes_of(i)), default=math.inf)

    if any(stride(place) == math.inf for place in formula.axes):
        return places
    return sorted(places, key=lambda place: -stride(place))


def is_static(view: View) -> bool:
    return all(isinstance(extent, int) for extent in view.shape)


def _packed_parameters(program: Program) -> list[Stored]:
    """Plain copies, since the user's arrays need not outlive packing."""
    op, copies = program.op, []
    for name, view in op.parameters.items():
        given = program.parameter("weights" if name == "weights" else "bias")
        copies.append(Stored(program.buffer("packed", f"packed_{name}", (view.elements,), view.dtype), view))
        copy = mapped(lambda value: value, [given])
        program.packing_stage(name, 1).emit(Scatter(copy, copies[-1].tensor, lambda i: (i,)), serial)
    if isinstance(op, AnyConvolution) and isinstance(op.quant, Quant):
        stage = program.packing_stage("overflow", op.filters)
        stage.emit(flag_overflow(user_filters(program), program.status, *stage.position), serial)
    return copies
