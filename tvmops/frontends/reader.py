"""What reading a model is like in either format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

from tvmops.errors import InputError, unknown
from tvmops.frontends.arranger import MAX_WEIGHT_BYTES
from tvmops.frontends.builder import Builder
from tvmops.frontends.causes import cause_of
from tvmops.frontends.frames import BYTES, Frames
from tvmops.frontends.values import Operand, Value, value_of
from tvmops.graph.nodes import Graph
from tvmops.graph.tensors import Number, Port
from tvmops.ops.fields import refuse

MAX_NODES = 20_000
# A tensor's name in ONNX, and its index in TFLite.
Key = str | int
# The first input's shape, or shapes by the inputs' names.
InputShapes = tuple[int, ...] | Mapping[str, tuple[int, ...]] | None


class _UnknownShape(Exception):
    """An input comes from an unsupported node, and it is a constant or the file does not tell its shape."""


class Reader(ABC):
    """It goes on past unsupported nodes, so that all of them are named and the other layers can still be tuned."""

    usual_channel_axis: ClassVar[int]  # of the format's images

    def __init__(self, builder: Builder, input_shape: InputShapes) -> None:
        self.frames: Frames | None = None  # that take the place of the first input
        self.file_inputs: list[Port] = []
        self.builder, self._input_shape = builder, input_shape
        self.operands: dict[Key, Operand | None] = {}
        # The first tensor of the model that each of the graph holds.
        self.taps: dict[Key, Value] = {}
        self._tapped: set[object] = set()
        self._inputs: list[Port] = []
        self._outputs: list[Port] = []
        self._unsupported: list[str] = []
        self._loose_ends: list[Value] = []
        self._input_names: list[str] = []
        self._open_shapes: list[str] = []
        # The tensors that come from or after an unsupported node, and the last ones before those.
        self._lost: set[Key] = set()
        self._frontier: list[Key] = []
        # The tensors that depend on the values of the inputs. All others are folded.
        self.computed: set[Key] = set()
        self.kinds: set[str] = set()
        self._constant_bytes = 0

    @abstractmethod
    def read(self) -> None: ...

    @abstractmethod
    def declared(self, key: Key) -> Value | None:
        """A new tensor with the shape and type that the file gives for `key`, if it does."""

    @property
    def graph(self) -> Graph:
        # With parts missing, whatever they would have read is kept as if it were an output.
        ends = [Port("", *value) for value in self._loose_ends]
        kept = [key for key in dict.fromkeys(self._frontier) if key in self.computed and key not in self._lost]
        outputs = [name for name in map(self.name_of, kept) if name not in self._input_names]
        return Graph(self._inputs, self._outputs + ends, self.builder.nodes, self._unsupported, last_supported=outputs)

    def operand(self, key: Key) -> Operand:
        if key not in self.operands:
            raise ValueError(f"tensor {key!r} is read before any node writes it")
        if (operand := self.operands[key]) is None:
            raise _UnknownShape
        return operand

    def count_nodes(self, count: int) -> None:
        if count > MAX_NODES:
            raise ValueError(f"it has {count:,} nodes; the limit is {MAX_NODES:,}")

    def spend(self, size: int) -> None:
        """Counts the bytes of a constant, before they are taken."""
        self._constant_bytes += size
        if self._constant_bytes > MAX_WEIGHT_BYTES:
            raise MemoryError(f"its constants pass the limit of {MAX_WEIGHT_BYTES >> 30} GiB")

    def add_input(self, key: Key, name: str, extents: Sequence[int | None], number: Callable[[], Number]) -> None:
        """None stands for a symbolic extent. A symbolic batch is that of the first shape that was given, or 1."""
        shapes, shape = self._input_shape or {}, list(extents)
        self._input_names.append(name)
        shapes = shapes if isinstance(shapes, Mapping) else {self._input_names[0]: shapes}
        self.computed.add(key)
        frames = self.frames if len(self._input_names) == 1 else None
        channel_axis = frames.channel_axis(name, shape, self.usual_channel_axis) if frames else 3
        shape = shape if channel_axis == 3 else [shape[axis] for axis in (0, 2, 3, 1)]
        channels = shape[3:]
        if (given := shapes.get(name)) is not None:
            if len(given) != len(shape):
                raise refuse("input_shape", tuple(given), f"{len(shape)} extents, like input {name!r}: {shape}")
            shape = list(given)
        if shape and shape[0] is None:
            shape[0] = next((own[0] for own in shapes.values() if own), 1)
        if None in shape:
            self._open_shapes.append(f"input {name!r} has the symbolic shape {shape}")
            return
        try:
            value = Value.new(tuple(extent or 0 for extent in shape), number())
        except InputError as error:
            self._unsupported.append(f"input {name!r}: {error}")
            self.operands[key] = None
            return
        self._inputs.append(Port(name, *(Value.new(value.shape, BYTES) if frames else value)))
        if frames:
            if shape[3:] != channels:
                raise refuse("input_shape", value.shape, f"(batch, height, width, {channels[0]}) for frames")
            value = frames.normalized(self.builder, Value(*self._inputs[-1][1:]), channel_axis, value.number)
        self.file_inputs.append(Port(name, *value))
        self.operands[key] = value

    def check_inputs(self) -> None:
        """Once all are added."""
        for name in self._input_shape if isinstance(self._input_shape, Mapping) else ():
            if name not in self._input_names:
                raise unknown("input", name, self._input_names)
        if self._open_shapes:
            form = " NAME=SHAPE" * (len(self._input_names) > 1)
            raise InputError(f"{', and '.join(self._open_shapes)}; give the whole of it with --input-shape{form}")

    def name_of(self, key: Key) -> str:
        return str(key)

    def add_node(
        self,
        name: str,
        kind: str,
        inputs: Sequence[Key],
        outputs: Sequence[Key],
        run: Callable[[], Sequence[Operand]],
    ) -> None:
        """`run` returns the outputs, or the first few. `inputs` are those whose values it reads."""
        self.builder.name = name
        self.kinds.add(kind)
        if self.computed.intersection(inputs):
            self.computed.update(outputs)
        self._lost.update(outputs if self._lost.intersection(inputs) else ())
        self._frontier += inputs if self._lost.intersection(inputs) or kind == "output" else ()
        try:
            results = run()
        except (InputError, _UnknownShape) as error:
            self._frontier += inputs
            if isinstance(error, InputError):
                cause = str(error) or cause_of(kind)
                self._unsupported.append(f"node {name!r} ({kind})" + f": {cause}" * bool(cause))
            self._lost.update(outputs)
            self._loose_ends += [x for key in inputs if isinstance(x := self.operands.get(key), Value)]
            # Nothing stands in for a constant, or its readers would be blamed for taking a computed tensor.
            self.operands |= {key: self.declared(key) if key in self.computed else None for key in outputs}
            return
        for key, result in zip(outputs, results, strict=False):
            self.operands[key] = result
            if isinstance(result, Value):
                self.computed.add(key)
                if result.tensor not in self._tapped:
                    self.tap(key, result)

    def tap(self, key: Key, value: Value) -> None:
        self.taps[key] = value
        self._tapped.add(value.tensor)

    def add_output(self, key: Key, name: str, convert: Callable[[Value], Value]) -> None:
        def run() -> list[Operand]:
            self._outputs.append(Port(name, *convert(value_of(self.operand(key)))))
            return []

        self.add_node(name, "output", [key], [], run)
