"""The C interface of an export for a GPU: NAME.h, and the definitions behind it."""

from collections.abc import Sequence
from string import Template
from typing import NamedTuple

from tvmops.codegen.gpu_manifest import GpuKernel
from tvmops.codegen.groups import Group
from tvmops.codegen.header import facts, tensor_macros
from tvmops.codegen.interface import Function, c_type, comment
from tvmops.codegen.status import Status
from tvmops.codegen.table import Source
from tvmops.codegen.toolchain import C_SOURCES
from tvmops.ops import Convolution
from tvmops.targets import GpuTarget


class _Dialect(NamedTuple):
    driver: str
    types: str
    queue: str
    negative: str
    usage: str


_DIALECTS = {
    "opencl": _Dialect(
        "OpenCL",
        "struct _cl_command_queue; /* a cl_command_queue points to one */\nstruct _cl_mem; /* and a cl_mem */",
        "struct _cl_command_queue *queue",
        "OpenCL's own error code",
        " * _create builds the program for the queue's context and device, and _run takes any queue of those.\n"
        " * Tensors start at the start of their buffers, which must not overlap.",
    ),
    "cuda": _Dialect(
        "cuda",
        "struct CUstream_st; /* a CUstream or a cudaStream_t points to one */",
        "struct CUstream_st *queue",
        "a CUresult, negated",
        " * _create loads the kernel into the thread's current context, or else into the first device's primary one.\n"
        " * _run takes a stream of that context, or NULL, and device pointers that are multiples of 16.",
    ),
}
_MEANINGS = {
    Status.OK: Status.OK.meaning,
    Status.BAD_ARGUMENT: "a pointer is NULL or misaligned, or a buffer is too small",
    Status.OUT_OF_MEMORY: "the host has not enough memory",
    **{status: status.meaning for status in (Status.UNSUPPORTED_CPU, Status.OVERFLOW, Status.OVERLAP)},
}


def _functions(group: Group, target: GpuTarget, kernel: str = "", weights: str = "") -> list[Function]:
    """$group is the type of a handle."""
    op, queue, is_cuda = group.op, _DIALECTS[target.gpu.api].queue, target.gpu.api == "cuda"
    given = note = ""
    if isinstance(op, Convolution) and group.takes_weights:
        given = f", const {c_type(op.weights_dtype)} *weights, const {c_type(op.bias_dtype)} *bias"
        note = " The weights and bias are in the host's memory, and are not needed afterwards; `bias` may be NULL."
    element = c_type(op.dtype) if is_cuda else "struct _cl_mem"
    return [
        Function(
            "int",
            "create",
            f"$group **handle{given}{'' if is_cuda else f', {queue}'}",
            f"return tvmops_gpu_create(&{kernel}, handle, {weights}, {'NULL' if is_cuda else 'queue'});",
            f"On failure, *handle is NULL.{note}",
        ),
        Function(
            "int",
            "run",
            f"$group *handle, {'const ' * is_cuda}{element} *input, {element} *output, {queue}",
            "return tvmops_gpu_run(handle, input, output, queue);",
            "The output is ready when the queue reaches it.",
        ),
        Function("void", "destroy", "$group *handle", "tvmops_gpu_destroy(handle);", "Takes NULL too."),
    ]


def _signature(group: Group, function: Function, handle: str) -> str:
    return f"{function.result} {group.name}_{function.suffix}({Template(function.parameters).substitute(group=handle)})"


def add_gpu_entry_points(
    source: Source, name: str, target: GpuTarget, groups: Sequence[Group], kernels: Sequence[GpuKernel]
) -> list[str]:
    """Defines what the header declares, and returns the functions' names. `groups` hold the kernels' host parts."""
    cases = "".join(f'status == {status.value} ? "{meaning}" : ' for status, meaning in _MEANINGS.items())
    otherwise = 'status < 0 ? "the driver returned an error" : "unknown status"'
    source.lines.append(f"const char *{name}_describe(int status) {{ return {cases}{otherwise}; }}")
    defined = [f"{name}_describe"]
    for index, (group, kernel) in enumerate(zip(groups, kernels, strict=True)):
        symbol = f"tvmops_operator_{index}"
        weights = group.define(source, f"{symbol}_host")
        kernel.define(source, symbol, f"{symbol}_host")
        for function in _functions(group, target, symbol, weights):
            source.lines.append(f"{_signature(group, function, 'tvmops_gpu_handle')} {{ {function.body} }}")
            defined.append(f"{group.name}_{function.suffix}")
    return defined


def gpu_header_text(name: str, target: GpuTarget, groups: Sequence[Group]) -> str:
    def declare(group: Group) -> str:
        about = (repr(group.op), *facts(group.op, group.takes_weights, False), f"Config: {group.kernels[0].config}")
        lines = [comment(*about), f"typedef struct {group.name} {group.name};", ""]
        lines += [f"#define {group.name.upper()}_{macro} {value}" for macro, value in tensor_macros(group.op)]
        for function in _functions(group, target):
            lines += ["", comment(function.comment), f"{_signature(group, function, group.name)};"]
        return "\n".join(lines)

    return Template((C_SOURCES / "gpu_export.h.in").read_text("utf-8")).substitute(
        _DIALECTS[target.gpu.api]._asdict(),
        name=name,
        NAME=name.upper(),
        target=target.name,
        statuses="\n".join(
            f"  {name.upper()}_{code.name} = {code.value}, /* {text} */" for code, text in _MEANINGS.items()
        ),
        groups="\n\n".join(map(declare, groups)),
    )
