"""The configs of a transposed convolution are those of its largest part. The other parts follow it where they can."""

from collections.abc import Callable, Iterator, Mapping

from tvmops.ops import ConvTranspose2d, Operator
from tvmops.schedules.borrowed import BorrowedSpace
from tvmops.schedules.phases.parts import Part, parts_of
from tvmops.schedules.space import Space
from tvmops.targets import Target

# Each part is compiled. Past these, the generic schedule takes the operator.
_MOST_PARTS, _LARGEST_STRIDE = 16, 64

SpacesOf = Callable[[Operator, Target], Mapping[str, Space]]


def phased_spaces(op: ConvTranspose2d, target: Target, spaces_of: SpacesOf) -> Iterator["PhasedSpace"]:
    if max(op.stride) > _LARGEST_STRIDE:
        return
    parts = parts_of(as_computed(op, target))
    has_taps = [part.has_taps for part in parts]
    if len(parts) <= _MOST_PARTS and (all if target.api else any)(has_taps):
        largest = max(parts, key=lambda part: (part.has_taps, part.op.flop))
        for lead in spaces_of(largest.op, target).values():
            if not lead.is_fallback:
                yield PhasedSpace(op, lead, parts, spaces_of)


def as_computed(op: ConvTranspose2d, target: Target) -> ConvTranspose2d:
    """A CPU interleaves phases in NHWC, and transposes other tensors through the workspace."""
    changes: dict[str, object] = {"output_layout": "NHWC"}
    if op.layout != "NHWC":
        changes |= {"input_shape": op.input._replace(layout="NHWC").shape, "input_channel_stride": None}
    if op.output.layout != "NHWC":
        changes |= {"output_channel_stride": None}
    return op if target.api else op.replace(layout="NHWC", weight_layout=op.weight_axes, **changes)


class PhasedSpace(BorrowedSpace):
    """`lead` is a space of the largest part."""

    def __init__(self, op: ConvTranspose2d, lead: Space, parts: list[Part], spaces_of: SpacesOf) -> None:
        super().__init__(op, lead, lead.op.flop / sum(part.op.flop for part in parts))
        self.spaces_of = spaces_of
