"""Text and tables on the terminal."""

import contextlib
from collections.abc import Callable, Iterator

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from tvmops.bench.tables import TextTable
from tvmops.cli import printable

# Wide enough that no row wraps in a file or a pipe.
_UNLIMITED = 1000


def say(text: object = "") -> None:
    print(printable(text), flush=True)


def print_table(grid: TextTable) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column, header in enumerate(grid.headers):
        is_text = column < grid.text_columns
        table.add_column(header, justify="left" if is_text else "right", overflow="fold", no_wrap=not is_text)
    for row in grid.rows:
        table.add_row(*(Text(printable(cell.text), "bold red" if cell.is_loss else "") for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = _UNLIMITED
    with console.capture() as captured:
        console.print(table)
    print("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()), flush=True)


@contextlib.contextmanager
def counting(activity: str, total: int) -> Iterator[Callable[[], None]]:
    """A progress bar on a terminal, and the function that advances it. It has no thread to disturb a timing."""
    console = Console(stderr=True)
    columns = (activity, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    hidden = not console.is_terminal
    with Progress(*columns, console=console, auto_refresh=False, transient=True, disable=hidden) as progress:
        task = progress.add_task(activity, total=total)
        yield lambda: progress.update(task, advance=1, refresh=True)
