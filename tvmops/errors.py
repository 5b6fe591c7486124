"""Everything that tvmops raises on purpose."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """The base of all tvmops errors. The message names the cause and needs no traceback."""


class InputError(Error, ValueError):
    """A field, array, option or file that tvmops cannot accept."""


class ToolError(Error):
    """A compiler, extra or other program that is missing or that failed."""


class DeviceError(Error):
    """A device that cannot be reached, or cannot run this library."""


class KernelCrash(Error):
    """A kernel that killed its process or did not finish in time."""


class CheckError(Error, AssertionError):
    """A kernel whose output differs from the reference."""


class CheckWarning(UserWarning):
    """An export whose code could not be run before it was written."""


class LogWarning(UserWarning):
    """Part of a tuning log could not be used."""


def unknown(what: str, value: object, accepted: Iterable[str]) -> InputError:
    """The error for a name outside a fixed set, with the nearest right one."""
    names = {name.lower(): name for name in accepted}
    nearest = difflib.get_close_matches(str(value).lower(), names, n=1)
    hint = f" Did you mean {names[nearest[0]]!r}?" if nearest else ""
    return InputError(f"unknown {what} {value!r}.{hint} Accepted: {', '.join(names.values())}")


def install_advice(extra: str) -> str:
    """tvmops is on no package index, so its extras are installed from its source."""
    return f"In tvmops's source folder, run: pip install '.[{extra}]'"
