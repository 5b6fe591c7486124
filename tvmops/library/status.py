"""The status codes and limits of the C runtime. Its own header and the exported ones are generated from them."""

from enum import IntEnum

from tvmops.backends.manifest import ALIGNMENT
from tvmops.errors import DeviceError, Error, InputError
from tvmops.ops.arguments import OVERFLOW
from tvmops.ops.fields import integer
from tvmops.ops.views import MAX_ELEMENTS
from tvmops.targets import usable_cores

MAX_THREADS = 256
# TVMOPS_APART in c/core/plan.h: the multiple to which each part of a workspace is rounded.
WORKSPACE_STEP = 128


class Status(IntEnum):
    OK = 0
    BAD_ARGUMENT = 1
    OUT_OF_MEMORY = 2
    UNSUPPORTED_CPU = 3
    OVERFLOW = 4
    OVERLAP = 5
    BAD_SHAPE = 6
    NO_THREADS = 7

    @property
    def meaning(self) -> str:
        return _MEANINGS[self]

    def error(self) -> Error:
        is_the_machine = self in (Status.OUT_OF_MEMORY, Status.UNSUPPORTED_CPU, Status.NO_THREADS)
        return (DeviceError if is_the_machine else InputError)(self.meaning)


_MEANINGS = {
    Status.OK: "success",
    Status.BAD_ARGUMENT: f"a pointer is NULL or misaligned, or there are not 1 to {MAX_THREADS} threads",
    Status.OUT_OF_MEMORY: "there is not enough memory, or the workspace is too small",
    Status.UNSUPPORTED_CPU: "this CPU lacks an instruction set of the target that the kernel was built for",
    Status.OVERFLOW: OVERFLOW,
    Status.OVERLAP: "buffers overlap",
    Status.BAD_SHAPE: f"the kernel cannot take this shape, or a buffer would pass {MAX_ELEMENTS:,} elements",
    Status.NO_THREADS: "the system would not start a thread",
}


def thread_count(threads: int | None) -> int:
    """`threads`, checked. None stands for the cores that this process may use."""
    return min(usable_cores(), MAX_THREADS) if threads is None else integer(1, MAX_THREADS)("threads", threads)


def constants_header() -> str:
    limits = {"ALIGNMENT": ALIGNMENT, "MAX_ELEMENTS": MAX_ELEMENTS, "MAX_THREADS": MAX_THREADS}
    values = limits | {status.name: status.value for status in Status}
    meanings = ", ".join(f'"{status.meaning}"' for status in Status)
    lines = [f"#define TVMOPS_{name} {value}" for name, value in values.items()]
    return "\n".join([*lines, f"#define TVMOPS_MEANINGS {meanings}", ""])
