"""Shows on standard error how tuning is going."""

import time
from collections.abc import Sequence

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from tvmops.runtime.devices.base import Closing
from tvmops.tuning.search import Search

_SECONDS_BETWEEN_LINES = 10


class Progress(Closing):
    """A bar on a terminal, and elsewhere a line now and then. It has no thread, which would disturb the timing."""

    def __init__(self, searches: Sequence[Search], deadline: float, visible: bool) -> None:
        self._searches, self._deadline = searches, deadline
        self._start = self._shown = time.monotonic()
        self._console = Console(stderr=True, quiet=not visible, markup=False, highlight=False)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        if self._console.is_terminal:
            self._live.start()
        self._show()

    def update(self) -> None:
        if time.monotonic() - self._shown > (0.2 if self._console.is_terminal else _SECONDS_BETWEEN_LINES):
            self._show()

    def close(self) -> None:
        self._live.stop()

    def _show(self) -> None:
        self._shown = now = time.monotonic()
        measured = [search for search in self._searches if search.has_final]
        status = f"{max(self._deadline - now, 0):.0f} s left, {sum(search.trials for search in self._searches)} trials"
        status += f", {len(measured)} of {len(self._searches)} layers"
        if measured:
            before = sum(search.repeats * search.default_seconds for search in measured)
            after = sum(search.repeats * search.seconds for search in measured)
            status += f", {before / after:.2f}× the default's speed"
        if self._console.is_terminal:
            line = Table.grid(padding=(0, 1))
            line.add_row("Tuning", ProgressBar(self._deadline - self._start, now - self._start, width=16), status)
            self._live.update(line, refresh=True)
        else:
            self._console.print(f"Tuning: {status}", soft_wrap=True)
