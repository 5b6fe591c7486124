"""The configs of a transposed convolution are those of its largest part. The other parts follow it where they can."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from tvmops.ops import Conv2d, ConvTranspose2d, Operator
from tvmops.schedules.phases.parts import Part, parts_of
from tvmops.schedules.space import Knobs, Space, Work
from tvmops.targets import Target

if TYPE_CHECKING:
    from tvmops.schedules.tile.program import Program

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


class PhasedSpace(Space):
    """It goes by the name of `lead`, which is a space of the largest part."""

    def __init__(self, op: ConvTranspose2d, lead: Space, parts: list[Part], spaces_of: SpacesOf) -> None:
        super().__init__(op, lead.target)
        self.lead, self.algorithm, self._spaces_of = lead, lead.algorithm, spaces_of  # type: ignore[misc]
        self.packing_knobs = lead.packing_knobs
        self._share = lead.op.flop / sum(part.op.flop for part in parts)

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        return isinstance(op, ConvTranspose2d)

    def option_groups(self) -> list[list[Knobs]]:
        return self.lead.groups

    def fits(self, knobs: Knobs) -> bool:
        return self.lead.fits(knobs)

    def __contains__(self, knobs: Knobs) -> bool:
        return knobs in self.lead

    def best_guess(self, threads: int) -> Knobs:
        return self.lead.best_guess(threads)

    @property
    def prices(self) -> Mapping[str, float]:
        return self.lead.prices

    def work(self, knobs: Knobs) -> Work:
        work = self.lead.work(knobs)
        return work._replace(amounts={name: amount / self._share for name, amount in work.amounts.items()})

    def cycles(self, work: Work, threads: int) -> float:
        return self.lead.cycles(work, threads)

    def weight_bytes(self, knobs: Knobs) -> int:
        return int(self.lead.weight_bytes(knobs) / self._share)

    def build_part(self, program: "Program", knobs: Knobs) -> None:
        """With the same config if that is legal, and otherwise with the best guess that is not Winograd's."""
        assert isinstance(program.op, Conv2d)
        spaces = self._spaces_of(program.op, self.target)
        if (space := spaces.get(self.algorithm)) is None or knobs not in space:
            threads = min(self.lead.work(knobs).tasks, 8)
            # Winograd has its own bound on errors, which a config of another name would hide.
            plain = (each for name, each in spaces.items() if not each.is_fallback and name != "winograd")
            guesses = ((each, each.best_guess(threads)) for each in plain)
            space, knobs = min(guesses, key=lambda guess: guess[0].estimate(guess[1], threads))
        space.build(program, knobs)
