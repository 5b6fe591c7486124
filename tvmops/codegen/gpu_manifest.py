"""A compiled GPU kernel as plain data. Nothing here imports TVM."""

from dataclasses import astuple, dataclass

import numpy as np

from tvmops.codegen.manifest import CompiledKernel
from tvmops.codegen.table import Source

KERNEL_NAME = "tvmops_kernel"


@dataclass(frozen=True)
class Table:
    """A part of the packed region that goes to the device: a buffer, or with `rows` an RGBA float image.

    An image is packed as (blocks, rows, floats), and its blocks lie side by side.
    """

    offset: int
    bytes: int
    rows: int = 0
    blocks: int = 0


@dataclass(frozen=True)
class GpuKernel:
    """One launch of `groups` × `items`, whose arguments are the input, the output and the tables."""

    host: CompiledKernel  # has only packing stages
    code: bytes  # OpenCL C, or a cubin
    groups: int
    items: int
    tables: tuple[Table, ...]

    def define(self, source: Source, name: str, host: str, public: bool = False) -> None:
        """As the `tvmops_gpu_kernel` of c/gpu_kernel.h. `host` names the `tvmops_kernel` that packs."""
        source.embed(f"{name}_code", self.code)
        op = self.host.op
        sizes = [len(self.code), self.groups, self.items]
        sizes += [image.size * np.dtype(op.dtype).itemsize for image in (op.input, op.output)]
        tables = ", ".join(f"{{{', '.join(map(str, astuple(table)))}}}" for table in self.tables) or "{0}"
        fields = ", ".join([f"&{host}", f"{name}_code", *map(str, sizes), str(len(self.tables)), f"{{{tables}}}"])
        source.lines.append(f"{'' if public else 'static '}const tvmops_gpu_kernel {name} = {{{fields}}};")
