"""What an export's header says of each operator or model in it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tvmops.backends.manifest import ALIGNMENT
from tvmops.graph.nodes import SingleOperator
from tvmops.graph.tensors import Port
from tvmops.library.plan import Plan
from tvmops.library.status import WORKSPACE_STEP, Status
from tvmops.ops import AnyConvolution, FixedPoint, Im2Col, Image, ImageOperator, Operator, Quant, TypedOperator, View
from tvmops.ops.arguments import wide_shape
from tvmops.ops.geometry import round_up
from tvmops.targets import Target


class Group(NamedTuple):
    """The functions that start with `name`."""

    name: str
    plans: Sequence[Plan]  # one for each target, the most demanding first

    @property
    def plan(self) -> Plan:
        return self.plans[0]

    @property
    def op(self) -> Operator | None:
        """None for a model."""
        return self.plan.graph.op if isinstance(self.plan.graph, SingleOperator) else None

    @property
    def ports(self) -> dict[str, Port]:
        """By their names in C."""
        sides = (("input", self.plan.inputs), ("output", self.plan.outputs))
        return {side + str(index) * (len(ports) > 1): port for side, ports in sides for index, port in enumerate(ports)}

    @property
    def compact_shapes(self) -> list[tuple[int, ...]]:
        """Of the ports, with the gaps of a channel stride."""
        if isinstance(self.op, ImageOperator):
            return [wide_shape(self.op.input), wide_shape(self.op.output)]
        return [port.shape for port in self.ports.values()]

    @property
    def node_names(self) -> list[str]:
        return [f"{plain_name(node.name)} ({node.kind})" for node in self.plan.graph.nodes]

    def in_each_shape(self, port: int) -> list[Port]:
        return [plan.graph.ports[port] for plan in self.plan.shapes]

    @property
    def parameters(self) -> Mapping[str, View]:
        """Those that the caller passes."""
        return self.op.parameters if self.op and self.plan.takes_weights else {}

    @property
    def description(self) -> Iterator[str]:
        op, ports = self.op, self.ports
        yield repr(op) if op else f"A network of {len(self.plan.nodes)} layers, with its weights embedded."
        if isinstance(op, ImageOperator):
            yield from _image_facts(op, self.plan)
        for name, port in () if isinstance(op, ImageOperator) else ports.items():
            origin = "" if op else f' is the model\'s "{plain_name(port.name)}"'
            yield f"{name}{origin}: {port.number.dtype} {port.shape}"
        if self.plan.other_shapes:
            yield "_SHAPE is the first of a tensor's _SHAPES, and _ELEMENTS holds the largest."
        if any(port.number.dtype == "float16" for port in ports.values()):
            yield "Each uint16_t holds the bits of an IEEE half."
        if any(map(self.is_quantized, ports.values())):
            yield "real = scale * (integer - zero point)" + (f"; rounding: {self.quant.rounding}" if self.quant else "")
        if op:
            yield from (f"Config for {plan.target}: {plan.nodes[0].config}" for plan in self.plans)
        elif self.plan.target.api:
            yield "On the device, a handle holds the packed weights, and one arena for all inner tensors."
        else:
            yield "The workspace is one arena for all inner tensors, and some scratch for each thread."

    @property
    def quant(self) -> Quant | None:
        return self.op.quant if isinstance(self.op, TypedOperator) and isinstance(self.op.quant, Quant) else None

    @property
    def fixed_point(self) -> FixedPoint | None:
        return self.op.quant if isinstance(self.op, TypedOperator) and isinstance(self.op.quant, FixedPoint) else None

    def is_quantized(self, port: Port) -> bool:
        return port.number.dtype in ("int8", "uint8") and (self.op is None or self.quant is not None)

    @property
    def memory(self) -> dict[str, int]:
        """The most that any target needs, in bytes. A resizable kernel's workspace depends on its shape."""
        sizes = {"packed": round_up(max(plan.packed_bytes for plan in self.plans), ALIGNMENT)}
        for region in () if self.plan.resizing else ("shared", "scratch"):
            sizes[region] = round_up(
                max(getattr(plan.variants[0], f"{region}_bytes") for plan in self.plans), WORKSPACE_STEP
            )
        return sizes


def plain_name(name: str) -> str:
    """A name from a model's file, as it can stand in a string or a comment."""
    return re.sub("[^A-Za-z0-9_:./ -]", "_", name)[-80:]


def _image_facts(op: ImageOperator, plan: Plan) -> Iterator[str]:
    def describe(image: Image, layout: str) -> str:
        return f"{op.dtype} {image.shape} {layout}" + (
            "" if image.is_dense else f", channel stride {image.channel_stride}"
        )

    yield f"Input: {describe(op.input, op.layout)}" + (", until reshaped" if plan.resizing else "")
    layout = "(batch, groups, windows, row)" if isinstance(op, Im2Col) else op.output.layout
    yield f"Output: {describe(op.output, layout)}"
    if isinstance(op, AnyConvolution):
        axes = op.weight_axes if len(op.weight_shape) == 4 else "HWO"
        embedded = "" if plan.takes_weights else ", embedded in the library"
        yield f"Weights: {op.weights_dtype} {op.weight_shape} {axes}; bias: {op.bias_dtype} ({op.filters},){embedded}"


def statuses(target: Target) -> dict[Status, str]:
    """Those that a library for the target can return, with their meanings."""
    meanings = {status: status.meaning for status in Status}
    if not target.api:
        return meanings
    meanings[Status.BAD_ARGUMENT] = "a pointer is NULL or misaligned, or a buffer is too small"
    meanings[Status.OUT_OF_MEMORY] = "the host has not enough memory"
    meanings[Status.BAD_SHAPE] = "the library has no such shape"
    return {status: text for status, text in meanings.items() if status != Status.NO_THREADS}
