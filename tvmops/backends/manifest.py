"""A node's compiled code as plain data, and how it must be called. Nothing here imports TVM."""

from typing import NamedTuple

from tvmops.schedules.config import Config

# A number, or for a resizable kernel a C expression in the int64_t variables `batch`, `height` and `width`.
# It may call floor_div, floor_mod, min_of and max_of.
Size = int | str

# The constants, packed, shared and scratch regions must start at a multiple of this.
ALIGNMENT = 64


class Pointer(NamedTuple):
    """A place in one of the regions that `schedules.tile.program.Region` lists. A plan has other regions."""

    region: str
    offset: Size = 0  # bytes
    number: int = 0  # of an argument, or in a plan of a port or of an array of data
    # A GPU gets each as a buffer of so many bytes. With `image`, (rows, blocks), it is an RGBA float image that is
    # packed as (blocks, rows, floats), and whose blocks lie side by side.
    size: int = 0
    image: tuple[int, int] = (0, 0)


class Launch(NamedTuple):
    """On a CPU, `int32_t symbol(void *..., int32_t task)`, with `int32_t batch, height, width` appended if resizable.

    It is called once for each task below `tasks`, in any order and on any threads, after the launch before it has
    ended. On a GPU, it is the function `symbol` in `code`, on so many work-groups of `items`.
    """

    symbol: str
    pointers: tuple[Pointer, ...]
    tasks: Size
    items: int = 0
    code: bytes = b""  # OpenCL C, or a cubin
    shared_bytes: int = 0  # CUDA's dynamic shared memory


class Variant(NamedTuple):
    """The launches for the shapes for which `condition` is not zero, and the workspace that they need."""

    condition: Size
    launches: tuple[Launch, ...]
    shared_bytes: Size
    scratch_bytes: Size


class Resizing(NamedTuple):
    """What follows from the shape variables of a resizable kernel."""

    output_shape: tuple[Size, ...]
    input_elements: Size
    output_elements: Size
    # No tensor or workspace buffer has more elements. A shape for which this passes MAX_ELEMENTS must be refused.
    largest_buffer: Size


class CompiledNode(NamedTuple):
    """One signature, compiled with one config for one target.

    The packing launches run on the CPU, their tasks in order on one thread. They take no shape, and touch only the
    weights, bias (never NULL), constants and packed regions. The first int32 of the packed region must be zeroed before
    they run; they leave it non-zero if the weights and bias could overflow the accumulator.

    Nodes with one `packing_digest` pack equal weights to equal bytes.

    The first variant whose condition holds is run. The last one's always does.
    """

    config: Config
    object_code: bytes
    constants: bytes
    packed_bytes: int
    packing: tuple[Launch, ...]
    packing_digest: bytes
    variants: tuple[Variant, ...]
    resizing: Resizing | None
