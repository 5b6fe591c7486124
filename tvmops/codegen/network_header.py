"""What the header of an export says about a network."""

import re
from collections.abc import Iterator, Sequence

from tvmops.codegen.interface import Interface, braced, c_type, memory_macros
from tvmops.codegen.network_table import CompiledNetwork
from tvmops.ops.graph import Port


def network_interface(networks: Sequence[CompiledNetwork]) -> Interface:
    graph = networks[0].graph
    ports = {**_numbered("input", graph.inputs), **_numbered("output", graph.outputs)}
    paragraphs = [f"A network of {len(graph.nodes)} layers, with its weights embedded."]
    # A name from the model must not end the comment, or continue its line.
    paragraphs += [
        f'{name} is the model\'s "{re.sub("[^A-Za-z0-9_:. -]", "_", port.name)[:80]}": {port.number.dtype} {port.shape}'
        for name, port in ports.items()
    ]
    if any(port.number.dtype == "float16" for port in ports.values()):
        paragraphs.append("Each uint16_t holds the bits of an IEEE half.")
    if not all(port.number.is_float for port in ports.values()):
        paragraphs.append("real = scale * (integer - zero point)")
    paragraphs.append("The workspace is one arena for all inner tensors, and some scratch for each thread.")
    macros = [macro for name, port in ports.items() for macro in _macros(name.upper(), port)]
    packed, arena, scratch = map(max, zip(*((n.packed[1], n.arena[1], n.scratch_bytes) for n in networks), strict=True))
    macros += [("ARENA_BYTES", arena), ("SCRATCH_BYTES", scratch), *memory_macros(packed, arena, scratch)]
    tensors = (
        f"{'const ' * name.startswith('input')}{c_type(port.number.dtype)} *{name}" for name, port in ports.items()
    )
    table = "(char *[]){" + ", ".join(f"(char *){name}" for name in ports) + "}"
    run, execute = f"tvmops_run_network(handle, {table})", f"tvmops_execute_network(&$kernel, context, {table})"
    return Interface(paragraphs, macros, ", ".join(tensors), run, execute)


def _numbered(side: str, ports: Sequence[Port]) -> dict[str, Port]:
    return {side + str(index) * (len(ports) > 1): port for index, port in enumerate(ports)}


def _macros(name: str, port: Port) -> Iterator[tuple[str, object]]:
    yield f"{name}_SHAPE", braced(port.shape or (1,))
    yield f"{name}_ELEMENTS", port.buffer.size
    if not port.number.is_float:
        yield f"{name}_SCALE", f"{port.number.scale!r}f"
        yield f"{name}_ZERO_POINT", f"({port.number.zero_point})"
