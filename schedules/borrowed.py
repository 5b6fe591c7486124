"""An operator that is computed as another one, and so has that one's configs."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from tvmops.ops import Operator
from tvmops.schedules.space import Knobs, Space, Work
from tvmops.targets import Target

if TYPE_CHECKING:
    from tvmops.schedules.tile.program import Program


class BorrowedSpace(Space):
    """It goes by the name of `lead`, which does a `share` of its work."""

    def __init__(self, op: Operator, lead: Space, share: float = 1) -> None:
        super().__init__(op, lead.target)
        self.lead, self.algorithm, self._share = lead, lead.algorithm, share  # type: ignore[misc]
        self.packing_knobs = lead.packing_knobs

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        return False  # It is made from another space, and never registered.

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

    def build_like(self, program: "Program", spaces: Mapping[str, Space], knobs: Knobs) -> None:
        """For another operator, which has `spaces`: with the same config if that is legal, or else the best guess."""
        if (space := spaces.get(self.algorithm)) is None or knobs not in space:
            threads = min(self.lead.work(knobs).tasks, 8)
            # Winograd has its own bound on errors, which a config of another name would hide.
            plain = (each for name, each in spaces.items() if not each.is_fallback and name != "winograd")
            guesses = ((each, each.best_guess(threads)) for each in plain)
            space, knobs = min(guesses, key=lambda guess: guess[0].estimate(guess[1], threads))
        space.build(program, knobs)
