"""The plan of a graph for one target: its buffers, its launches and its shape variables, as plain data."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from tvmops.backends.manifest import ALIGNMENT, CompiledNode, Launch, Pointer, Resizing, Variant
from tvmops.errors import InputError
from tvmops.graph.nodes import Graph, Node, SingleOperator
from tvmops.graph.signature import signature_of
from tvmops.graph.tensors import Buffer, Port
from tvmops.library.arena import Life, lay_out
from tvmops.ops import ImageOperator
from tvmops.ops.geometry import round_up
from tvmops.targets import Target


class Packing(NamedTuple):
    """One node's packing launches, and the word of the packed region in which they flag an overflow."""

    status: int
    launches: tuple[Launch, ...]


@dataclass(frozen=True)
class Plan:
    """Pointers go to these regions: "port" (an input or output), "data" (one of `data`), "weights" and "bias" (the
    caller's), "packed", "shared" (the arena of all inner tensors) and "scratch".

    `taps` are inner buffers that are copied out as further outputs, for checks. They change nothing else.
    With a `clock`, the network runs twice. The last output has the second run's time in nanoseconds, before the first
    node and after each.
    One that `times_nodes` runs once, and leaves such readings at the start of the arena.
    `other_shapes` are the same network for other inputs. All have one packed region, and one size of workspace.
    """

    graph: Graph
    target: Target
    nodes: tuple[CompiledNode, ...]
    taps: tuple[Port, ...] = ()
    clock: Port | None = None
    other_shapes: tuple["Plan", ...] = ()
    times_nodes: bool = False

    @property
    def shapes(self) -> tuple["Plan", ...]:
        return (self, *self.other_shapes)

    @property
    def inputs(self) -> Sequence[Port]:
        return self.graph.inputs

    @property
    def outputs(self) -> list[Port]:
        return [*self.graph.outputs, *self.taps, *filter(None, [self.clock])]

    @property
    def resizing(self) -> Resizing | None:
        """Only a single operator can be resizable."""
        return self.nodes[0].resizing

    @property
    def own_shape(self) -> tuple[int, int, int]:
        """The batch, height and width that it was made for. They are 1 where they mean nothing."""
        op = self.graph.op if isinstance(self.graph, SingleOperator) else None
        return (op.input.batch, op.input.height, op.input.width) if isinstance(op, ImageOperator) else (1, 1, 1)

    @property
    def objects(self) -> list[bytes]:
        return list(dict.fromkeys(node.object_code for plan in self.shapes for node in plan.nodes if node.object_code))

    @property
    def is_network(self) -> bool:
        return not isinstance(self.graph, SingleOperator)

    @property
    def takes_weights(self) -> bool:
        return isinstance(self.graph, SingleOperator) and self.graph.takes_weights

    @property
    def data(self) -> list[bytes]:
        return list(self._bound.data)

    @property
    def packing(self) -> list[Packing]:
        return self._bound.packing

    @property
    def packed_bytes(self) -> int:
        return max(self._bound.packed_bytes, ALIGNMENT)

    @property
    def variants(self) -> list[Variant]:
        return self.variants_by_shape[0]

    @property
    def variants_by_shape(self) -> list[list[Variant]]:
        return self._bound.variants

    @cached_property
    def _bound(self) -> "_Binder":
        return _Binder(self)


# A launch with this symbol copies as many bytes as it has tasks, from its second pointer to its first.
COPY = "copy"
# One with this symbol writes the time to its pointer.
CLOCK = "clock"


def _check_offsets(launches: Sequence[Launch]) -> None:
    """An OpenCL kernel takes them as 32-bit numbers, since a device need not have wider ones."""
    pointers = (pointer for launch in launches for pointer in launch.pointers if pointer.region in ("port", "shared"))
    if any(int(pointer.offset) >> 32 for pointer in pointers):
        raise InputError("on OpenCL, the inner tensors must fit in 4 GiB together; try a smaller input shape")


class _Binder:
    """Points each node's own regions into the plan's."""

    def __init__(self, plan: Plan) -> None:
        self.data: dict[bytes, int] = {}
        self.packing: list[Packing] = []
        self.packed_bytes = 0
        self._packed_offsets: dict[Hashable, int] = {}
        self.variants = list(map(self._variants, plan.shapes))
        if plan.other_shapes:
            sizes = ("shared_bytes", "scratch_bytes")
            most = {size: max(getattr(only, size) for (only,) in self.variants) for size in sizes}
            self.variants = [[only._replace(**most)] for (only,) in self.variants]

    def _variants(self, plan: Plan) -> list[Variant]:
        self._ports = {port.buffer: index for index, port in enumerate(plan.graph.ports)}
        self._offsets, arena_bytes = lay_out(self._lives(plan))
        if plan.times_nodes:
            lead = round_up(8 * (len(plan.nodes) + 1), ALIGNMENT)
            self._offsets, arena_bytes = {name: lead + at for name, at in self._offsets.items()}, lead + arena_bytes
        last_writers = {y.buffer: step for step, node in enumerate(plan.graph.nodes) for y in node.outputs}

        def reading(number: int) -> list[Launch]:
            last_port = len(plan.inputs) + len(plan.outputs) - 1
            place = Pointer("port", 8 * number, last_port) if plan.clock else Pointer("shared", 8 * number)
            return [Launch(CLOCK, (place,), 1)] if plan.clock or plan.times_nodes else []

        launches = reading(0)
        for step, (node, compiled) in enumerate(zip(plan.graph.nodes, plan.nodes, strict=True)):
            bases = self._bases(node, compiled, self._offsets[step], plan.takes_weights)
            bases["packed", 0] = self._packed(compiled, bases)
            bind = partial(self._launches, bases)
            if compiled.resizing:
                return [variant._replace(launches=bind(variant.launches)) for variant in compiled.variants]
            launches += [*bind(compiled.variants[0].launches), *reading(step + 1)]
            for index, tap in enumerate(plan.taps, len(plan.graph.ports)):
                if last_writers[tap.buffer] == step:
                    launches.append(
                        Launch(COPY, (Pointer("port", 0, index), self._start(tap.buffer)), tap.buffer.nbytes)
                    )
        if plan.target.api == "opencl":
            _check_offsets(launches)
        scratch_bytes = max(int(compiled.variants[0].scratch_bytes) for compiled in plan.nodes)
        return [Variant(1, tuple(launches) * (2 if plan.clock else 1), arena_bytes, scratch_bytes)]

    def _packed(self, compiled: CompiledNode, bases: Mapping[tuple[str, int], Pointer]) -> Pointer:
        """Nodes that would pack the same bytes share them, as the steps of a recurrent layer do."""
        key = compiled.packing_digest, bases.get(("weights", 0)), bases.get(("bias", 0))
        if key not in self._packed_offsets:
            offset = self._packed_offsets[key] = round_up(self.packed_bytes, ALIGNMENT)
            self.packed_bytes = offset + compiled.packed_bytes
            if compiled.packing:
                launches = self._launches({**bases, ("packed", 0): Pointer("packed", offset)}, compiled.packing)
                self.packing.append(Packing(offset, launches))
        return Pointer("packed", self._packed_offsets[key])

    def _lives(self, plan: Plan) -> dict[Hashable, Life]:
        """Of the inner buffers and, under its number, of each node's own workspace."""
        lives: dict[Hashable, Life] = {}
        for step, (node, compiled) in enumerate(zip(plan.graph.nodes, plan.nodes, strict=True)):
            lives[step] = Life(0 if compiled.resizing else int(compiled.variants[0].shared_bytes), step, step)
            for buffer, _ in (*node.reads, *node.outputs):
                if buffer.data is None and buffer not in self._ports:
                    lives[buffer] = lives.get(buffer, Life(buffer.nbytes, step, step))._replace(last=step)
        return lives

    def _bases(
        self, node: Node, compiled: CompiledNode, shared: int, takes_weights: bool
    ) -> dict[tuple[str, int], Pointer]:
        bases = {("shared", 0): Pointer("shared", shared)}
        bases |= {("scratch", 0): Pointer("scratch"), ("constants", 0): self._embedded(compiled.constants)}
        for name, view in node.op.parameters.items():
            given = node.weights if name == "weights" else node.bias
            array = np.zeros(view.shape, view.dtype) if given is None and not takes_weights else given
            bases[name, 0] = Pointer(name) if array is None else self._embedded(array.tobytes())
        for slot, (buffer, view) in enumerate(signature_of(node)[1]):
            start = self._start(buffer)
            bases["argument", slot] = start._replace(offset=int(start.offset) + view.offset * view.itemsize)
        return bases

    def _start(self, buffer: Buffer) -> Pointer:
        if buffer.data is not None:
            return self._embedded(buffer.data.tobytes())
        return (
            Pointer("port", 0, self._ports[buffer])
            if buffer in self._ports
            else Pointer("shared", self._offsets[buffer])
        )

    def _embedded(self, content: bytes) -> Pointer:
        return Pointer("data", 0, self.data.setdefault(content, len(self.data)))

    @staticmethod
    def _launches(bases: Mapping[tuple[str, int], Pointer], launches: Sequence[Launch]) -> tuple[Launch, ...]:
        def bound(pointer: Pointer) -> Pointer:
            region, start, index, *_ = bases[pointer.region, pointer.number]
            # Only a resizable kernel has offsets that are expressions, and its regions start at 0.
            offset = int(start) + pointer.offset if isinstance(pointer.offset, int) else pointer.offset
            return pointer._replace(region=region, offset=offset, number=index)

        return tuple(launch._replace(pointers=tuple(map(bound, launch.pointers))) for launch in launches)
