"""A compiled kernel as plain data: its object code, and how C must call it. Nothing here imports TVM."""

from dataclasses import dataclass
from typing import Literal

from tvmops.ops import Operator
from tvmops.schedules.config import Config
from tvmops.targets import Target

# A number, or for a resizable kernel a C expression in the int64_t variables `batch`, `height` and `width`.
# It may call floor_div, floor_mod, min_of and max_of.
Size = int | str

# constants: the kernel's own read-only table. packed: written once by the packing stages.
# shared: workspace that all threads see. scratch: workspace of which each thread has its own.
# In a network, a kernel's further inputs are the regions "operand0", "operand1", ...
Region = Literal["input", "output", "weights", "bias", "constants", "packed", "shared", "scratch"]

# The constants, packed, shared and scratch regions must start at a multiple of this.
ALIGNMENT = 64


@dataclass(frozen=True)
class Pointer:
    region: Region
    offset: Size  # bytes


@dataclass(frozen=True)
class StageCall:
    """`int32_t symbol(void *..., int32_t task)`, with `int32_t batch, height, width` appended if resizable.

    It is called once for each task below `tasks`, in any order and on any threads, after the stage before it has ended.
    """

    symbol: str
    pointers: tuple[Pointer, ...]
    tasks: Size


@dataclass(frozen=True)
class Path:
    """The stages that run the shapes for which `condition` is not zero."""

    condition: Size
    stages: tuple[StageCall, ...]
    shared_bytes: Size
    scratch_bytes: Size


@dataclass(frozen=True)
class CompiledKernel:
    """One operator, compiled with one config for one target.

    The packing stages run their tasks in order on one thread, take no shape arguments, and touch only the weights,
    bias (never NULL), constants and packed regions. The first int32 of the packed region must be zeroed before they
    run; they leave it non-zero if the weights and bias could overflow the accumulator.

    The first path whose condition holds is run. The last one's always does.
    """

    op: Operator
    target: Target
    config: Config
    resizable: bool
    object_code: bytes
    constants: bytes
    packed_bytes: int
    packing: tuple[StageCall, ...]
    paths: tuple[Path, ...]
    # The height, width and element count of `op.output` and `op.input`, which follow the shape if resizable.
    output_height: Size
    output_width: Size
    input_size: Size
    output_size: Size
    # No tensor or workspace buffer has more elements. A shape for which this passes MAX_ELEMENTS must be refused.
    largest_buffer: Size
