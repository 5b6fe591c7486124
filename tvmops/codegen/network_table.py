"""The generated C around a network's kernels. To the runtime it is one kernel, whose workspace is the arena."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tvmops.codegen.arena import Life, lay_out, side_by_side
from tvmops.codegen.manifest import CompiledKernel
from tvmops.codegen.table import Source, call, declaration
from tvmops.ops import Convolution
from tvmops.ops.base import check_size
from tvmops.ops.geometry import round_up
from tvmops.ops.graph import Graph, Port


def flat_layout(ports: Sequence[Port]) -> tuple[list[int], int]:
    """Where the ports lie in one buffer, which is how Python and the devices pass them, and that buffer's bytes."""
    offsets, size = side_by_side([port.buffer.nbytes for port in ports])
    # A buffer that ends at a guard page is aligned only as far as its size is, and Armv7 traps on a misaligned float.
    return offsets, round_up(size, max((np.dtype(port.buffer.dtype).itemsize for port in ports), default=1))


@dataclass(frozen=True)
class CompiledNetwork:
    graph: Graph
    kernels: tuple[CompiledKernel, ...]  # one for each node
    # Inner tensors that are copied out as further outputs, for checks. The kernels and the arena stay as they are.
    taps: tuple[Port, ...] = ()

    @cached_property
    def arena(self) -> tuple[dict[Hashable, int], int]:
        """The offsets of the inner buffers and, under its index, of each node's own workspace; and the size."""
        ports = {port.buffer for port in (*self.graph.inputs, *self.graph.outputs)}
        lives: dict[Hashable, Life] = {}
        for step, (node, kernel) in enumerate(zip(self.graph.nodes, self.kernels, strict=True)):
            lives[step] = Life(int(kernel.paths[0].shared_bytes), step, step)
            for buffer in (*node.inputs, node.output):
                if buffer.data is None and buffer not in ports:
                    lives[buffer] = lives.get(buffer, Life(buffer.nbytes, step, step))._replace(last=step)
        return lay_out(lives)

    @cached_property
    def packed(self) -> tuple[list[int], int]:
        return side_by_side([kernel.packed_bytes for kernel in self.kernels])

    @property
    def scratch_bytes(self) -> int:
        return max(int(kernel.paths[0].scratch_bytes) for kernel in self.kernels)


def embed_parameters(source: Source, graph: Graph, name: str) -> dict[Hashable, str]:
    """The C pointers to the constant buffers, and under (node index, region) to the weights and biases."""
    arrays: dict[Hashable, np.ndarray | None] = {}
    for index, node in enumerate(graph.nodes):
        arrays |= {buffer: buffer.data for buffer in node.inputs}
        if isinstance(node.op, Convolution):
            bias = np.zeros(node.op.filters, node.op.bias_dtype) if node.bias is None else node.bias
            arrays |= {(index, "weights"): node.weights, (index, "bias"): bias}
    pointers: dict[Hashable, str] = {}
    for key, array in arrays.items():
        if array is not None:
            symbol = f"{name}_data_{len(pointers)}"
            source.embed(symbol, array.tobytes())
            pointers[key] = f"(char *){symbol}"
    return pointers


def add_network(
    source: Source,
    network: CompiledNetwork,
    name: str,
    parameters: dict[Hashable, str],
    fallback: str | None = None,
    public: bool = False,
) -> None:
    """Defines `name`, like `Source.add_kernel`. `parameters` come from `embed_parameters`."""
    graph, (offsets, arena_bytes) = network.graph, network.arena
    results = (*graph.outputs, *network.taps)
    ports = (*graph.inputs, *results)
    places = parameters | {port.buffer: f"job->tensors[{index}]" for index, port in enumerate(ports)}
    copies = {port.buffer: places[port.buffer] for port in network.taps}
    places |= {key: f"job->shared + {offset}" for key, offset in offsets.items()}
    tables: dict[int, str] = {}
    packing, launches = [], []
    for index, (node, kernel, packed) in enumerate(zip(graph.nodes, network.kernels, network.packed[0], strict=True)):
        stages = kernel.paths[0].stages
        if id(kernel) not in tables:
            tables[id(kernel)] = f"{name}_constants_{index}"
            source.files[f"{name}_{index}.o"] = kernel.object_code
            source.embed(tables[id(kernel)], kernel.constants)
            source.lines += [declaration(stage, 1) for stage in (*kernel.packing, *stages)]
        bases = {"constants": f"(char *){tables[id(kernel)]}", "packed": f"packed + {packed}"}
        if kernel.packing:
            bases |= {region: parameters[index, region] for region in ("weights", "bias")}
            packing.append(f"  *(int32_t *)(packed + {packed}) = 0;")
            packing += [
                f"  for (int32_t task = 0; task < {s.tasks}; task++) {call(s, bases, 'task')}" for s in kernel.packing
            ]
            packing.append(f"  overflow |= *(int32_t *)(packed + {packed});")
        regions = ("input", *(f"operand{number}" for number in range(len(node.inputs) - 1)), "output", "shared")
        bases |= {region: places[key] for region, key in zip(regions, (*node.inputs, node.output, index), strict=True)}
        bases |= {"packed": f"job->packed + {packed}", "scratch": "job->scratch + thread * job->scratch_stride"}
        for number, stage in enumerate(stages):
            source.add_task(task := f"{name}_task_{index}_{number}", call(stage, bases, "task"))
            launches.append(f"  tvmops_stage(job, {task}, {stage.tasks});")
        if node.output in copies:
            launches.append(f"  __builtin_memcpy({copies[node.output]}, {places[node.output]}, {node.output.nbytes});")

    (inputs, input_bytes), (outputs, output_bytes) = flat_layout(graph.inputs), flat_layout(results)
    check_size("the inputs or the outputs together, counted in bytes,", max(input_bytes, output_bytes))
    flat = ", ".join([*(f"job->input + {at}" for at in inputs), *(f"job->output + {at}" for at in outputs)])
    described = ", ".join(f"{{{port.buffer.nbytes}, {np.dtype(port.buffer.dtype).itemsize}}}" for port in ports)
    source.lines += [
        f"static const tvmops_port {name}_ports[] = {{{described}}};",
        f"static void {name}_plan(int64_t batch, int64_t height, int64_t width, tvmops_plan *plan) {{",
        f"  *plan = (tvmops_plan){{.input_elements = {input_bytes}, .output_elements = {output_bytes},",
        f"                        .shared_bytes = {arena_bytes}, .scratch_bytes = {network.scratch_bytes}}};",
        "}",
        f"static void {name}_pack(char *packed, char *weights, char *bias) {{",
        "  int32_t overflow = 0;",
        *packing,
        "  *(int32_t *)packed = overflow;",
        "}",
        f"static void {name}_run(tvmops_job *job) {{",
        f"  struct __attribute__((aligned(TVMOPS_APART))) {{ char *at[{len(ports)}]; }} flat;",
        f"  if (!job->tensors) flat = (__typeof__(flat)){{{{{flat}}}}}, job->tensors = flat.at;",
        *launches,
        "}",
    ]
    fields: dict[str, object] = dict.fromkeys(("batch", "height", "width", "element_bytes"), 1)
    fields |= {"packed_bytes": network.packed[1], "ports": f"{name}_ports"}
    fields |= {"inputs": len(graph.inputs), "outputs": len(results)}
    source.add_entry(name, network.kernels[0].target, fields, fallback, public)
