"""Text and tables on the terminal."""

import contextlib
import os
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from tvmops.bench.tables import TextTable
from tvmops.cli import printable
from tvmops.errors import InputError

_GAP = 2
# The first column is repeated where a table is split, so it must leave room for others.
_MOST_FIRST_SHARE = 0.4


def say(text: object = "") -> None:
    print(printable(text), flush=True)


def print_table(grid: TextTable) -> None:
    """In the terminal's width, or 80 columns. A wider table becomes several, which all start with its first column."""
    console = Console()
    rows = [[Text(printable(cell.text), "bold red" if cell.is_loss else "") for cell in row] for row in grid.rows]
    widths = [max([len(header), *(row[column].cell_len for row in rows)]) for column, header in enumerate(grid.headers)]
    first = min(widths[0], int(_MOST_FIRST_SHARE * console.width))
    for part in _side_by_side(widths[1:], console.width - first):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for column in (0, *part):
            justify: Any = "left" if column < grid.text_columns else "right"
            most = console.width - first - _GAP if column else first
            table.add_column(grid.headers[column], justify=justify, overflow="fold", max_width=most)
        for row in rows:
            if any(row[column] for column in part):
                table.add_row(*(row[column] for column in (0, *part)))
        with console.capture() as captured:
            console.print(table)
        print("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()), flush=True)


def _side_by_side(widths: Sequence[int], room: int) -> list[list[int]]:
    """Runs of columns that fit together, counted from 1."""
    parts: list[list[int]] = []
    left = 0
    for column, width in enumerate(widths, 1):
        if not parts or width + _GAP > left:
            parts.append([])
            left = room
        parts[-1].append(column)
        left -= width + _GAP
    return parts


def check_report_files(options: Namespace) -> None:
    """Those of --json and --html, before minutes of work are spent."""
    sources = (*options.workloads, options.log, *(getattr(options, "input", None) or ()))
    used = {Path(source).resolve() for source in sources if source}
    for path in filter(None, (options.json, getattr(options, "html", None))):
        if path.resolve() in used:
            raise InputError(f"cannot write {path}: this command already uses that file")
        used.add(path.resolve())
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InputError(f"cannot write {path}: it is {'a folder' if path.is_dir() else 'not permitted'}")


def write_json(options: Namespace, report: object) -> None:
    """If --json asks for it. JSON has no infinity, so that becomes null."""
    if options.json:
        options.json.write_bytes(msgspec.json.format(msgspec.json.encode(report, enc_hook=_plain), indent=1) + b"\n")


def _plain(number: Any) -> object:
    """Of a NumPy scalar."""
    return number.item()


@contextlib.contextmanager
def counting(activity: str, total: int) -> Iterator[Callable[[], None]]:
    """A progress bar on a terminal, and the function that advances it. It has no thread to disturb a timing."""
    console = Console(stderr=True)
    columns = (activity, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    hidden = not console.is_terminal
    with Progress(*columns, console=console, auto_refresh=False, transient=True, disable=hidden) as progress:
        task = progress.add_task(activity, total=total)
        yield lambda: progress.update(task, advance=1, refresh=True)
