"""The `tvmops` command. A subcommand's module is imported only to run it, so that `--help` is instant."""

import contextlib
import importlib
import io
import os
import signal
import sys
import threading
import time
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import partial

from tvmops.cli.parser import make_parser
from tvmops.errors import DeviceError, Error, InputError, ToolError

DONE, CHECK_FAILED, BAD_INPUT = 0, 1, 2


def main(argv: Sequence[str] | None = None) -> int:
    started = time.monotonic()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # An ASCII locale has no × or µ.
    try:
        options = make_parser().parse_args(argv)
        options.started = started
        with warnings.catch_warnings(), _cleaning_up_on_sigterm():
            warnings.showwarning = lambda message, *_: _report("warning", message)
            status = _run("bundle" if getattr(options, "bundle", None) else options.command, options)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (InputError, ToolError, DeviceError, OSError) as error:
        _report("error", error)
        return BAD_INPUT
    except Error as error:
        _report("error", error)
        return CHECK_FAILED
    except MemoryError:
        _report("error", "out of memory; try a smaller input shape")
        return BAD_INPUT
    except KeyboardInterrupt as interrupt:
        _report("interrupted", str(interrupt) or "stopped by Ctrl-C")
        return 128 + signal.SIGINT


@contextlib.contextmanager
def _cleaning_up_on_sigterm() -> Iterator[None]:
    """As an exception, the signal unwinds through whatever has made temporary files or processes."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _run(command: str, options: Namespace) -> int:
    """An export holds all the shapes that were given. Other commands take them one by one."""
    run, shapes = importlib.import_module(f"tvmops.cli.{command}").run, getattr(options, "shapes", [])
    if getattr(options, "json", None) or getattr(options, "html", None):
        from tvmops.cli.output import check_report_files

        check_report_files(options)
    if sys.stderr.isatty():
        from tvmops.cli.output import counting
        from tvmops.toolchain.workers import progress

        progress.set(partial(counting, "Compiling"))
    if len(shapes) < 2 or command == "export":
        return run(options)
    if command not in ("show", "tune", "validate") or getattr(options, "json", None):
        what = "--json" if command in ("show", "validate") else f"a {command}"
        raise InputError(f"{what} takes one shape for each input; run it for each")
    status = DONE
    for shape in shapes:
        print(printable(f"\nInput shape {shape}"))
        options.input_shape = (shapes[0] | shape) if isinstance(shape, dict) else shape
        status = max(status, run(options))
        options.started = time.monotonic()
    return status


def printable(text: object) -> str:
    """Text from a file must not steer the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in str(text))


def _report(level: str, message: object) -> None:
    print(f"tvmops: {level}: {printable(message)}", file=sys.stderr)
