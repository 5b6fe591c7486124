"""Writes operators as a library that needs neither TVM nor Python."""

import dataclasses
import os
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tvmops import records, schedules
from tvmops.errors import InputError
from tvmops.exporting.checks import Checker
from tvmops.exporting.memory import within_memory
from tvmops.exporting.options import Package
from tvmops.exporting.shapes import in_each_shape
from tvmops.graph.nodes import Graph, SingleOperator
from tvmops.library.compiler import Request, compile_plans, refuse_options, shape_requests, with_prefix
from tvmops.library.interface import Group
from tvmops.library.names import check_names
from tvmops.library.plan import Plan
from tvmops.library.status import thread_count
from tvmops.ops import Operator
from tvmops.ops.arguments import check_operator, take_parameters
from tvmops.ops.fields import boolean, choice, integer, refuse
from tvmops.records.log import LogPath
from tvmops.runtime.devices import Device
from tvmops.schedules import Config
from tvmops.targets import Target, get_target
from tvmops.targets.systems import LINUX, System, get_system
from tvmops.toolchain.compilers import Compiler, find_toolchain

# Enough to split the work, and few enough for a small machine that exports for a large one.
_CHECK_THREADS = 8


def export(
    ops: Operator | Sequence[Operator] | Mapping[str, Operator] | Graph,
    directory: str | os.PathLike[str],
    *,
    name: str = "kernels",
    target: str | Target | Sequence[str | Target] = "native",
    weights: Any = None,
    bias: Any = None,
    threads: int | None = None,
    log: LogPath | None = None,
    config: Config | Sequence[Config | None] | Mapping[str, Config] | None = None,
    resizable: bool = False,
    other_shapes: Sequence[Sequence[int] | Mapping[str, Sequence[int]]] | None = None,
    cc: Compiler = None,
    format: str = "c",
    system: str = "linux",
    cmake: bool = False,
    python: bool = False,
    profile: bool = False,
    max_memory: int | None = None,
    device_model: str | None = None,
    check: bool = True,
    device: str | Device | None = None,
    on_check: Callable[[str], None] = lambda _: None,
) -> list[Path]:
    """Writes NAME.h, libNAME.so and libNAME.a, or for the format "tvm" NAME.so, and returns their paths.

    Another `system` has its own names for them. `cmake` adds NAMEConfig.cmake, and `python` NAME.py.
    With `profile`, a model times its nodes, and their code bears their names. With `max_memory`, it takes the fastest
    configs whose packed weights and workspace, for `threads`, fit in so many bytes.

    One operator's functions start with NAME_, a list's with NAME_0_, NAME_1_, ... and a dict's with NAME_KEY_.
    `weights` and `bias` are embedded. For a list or a dict of operators they are one too, and `config` may be.
    A model from `load_model` is one group of functions, with its weights embedded. It also takes each of
    `other_shapes`, which are like the `input_shape` of `load_model`.
    Of several targets, the library runs the most demanding one that the CPU allows.
    `threads` and `device_model` only say which records of the log to prefer.
    With `check`, the code first runs on random input: on `device`, on this machine or under qemu, and `on_check` hears
    where. A wrong result raises CheckError, and nothing is written. Code that cannot run gives a CheckWarning.
    """
    targets = _targets(target)
    extras = (boolean(*option) for option in (("cmake", cmake), ("python", python), ("profile", profile)))
    package = Package(get_system(system), choice("c", "tvm")("format", format), *extras)
    toolchain = find_toolchain(targets[0].arch, cc, package.system)
    if max_memory is not None and (not isinstance(ops, Graph) or other_shapes or len(targets) > 1):
        raise InputError("max_memory is for a whole model in one shape, and for one target")
    threads = records.tuned_threads(targets, log, device_model) if threads is None else threads
    threads, resizable = thread_count(threads), boolean("resizable", resizable)
    # The check runs under Linux, for which the compiler of another system cannot link.
    checker = Checker(device, min(threads, _CHECK_THREADS), cc if package.system == LINUX else None, on_check)
    check = boolean("check", check)
    # For each group and target, its shapes.
    requests: dict[str, list[list[Request]]] = {}
    if isinstance(ops, Graph):
        refuse_options(weights=weights, bias=bias, config=config, resizable=resizable or None)
        graphs = in_each_shape(ops, other_shapes)
        check_names(name, [], toolchain)
        package.check(name, graphs, targets, toolchain)
        requests[name] = [shape_requests(graphs, each, threads, log, device_model) for each in targets]
        if max_memory is not None:
            limit = integer(1, 2**62)("max_memory", max_memory)
            requests[name] = [[within_memory(requests[name][0][0], targets[0].threads(threads), limit)]]
    else:
        if other_shapes is not None:
            raise InputError("other_shapes applies to a whole model; an operator takes resizable=True")
        keys = _keys(ops)
        check_names(name, [key for key in keys if key is not None], toolchain)
        configs = [config] * len(keys) if isinstance(config, Config) else _spread("config", config, ops)
        columns = (_spread(field, value, ops) for field, value in (("ops", ops), ("weights", weights), ("bias", bias)))
        for key, forced, op, own_weights, own_bias in zip(keys, configs, *columns, strict=True):
            embeds = own_weights is not None or own_bias is not None
            graph = SingleOperator(*take_parameters(op, own_weights, own_bias) if embeds else [check_operator(op)])
            own = requests[name if key is None else f"{name}_{key}"] = []
            for each in targets:
                chosen = forced or records.choose(graph.op, each, threads, log, device_model).config
                schedules.check_config(graph.op, each, chosen)
                own.append([Request(graph, each, [chosen], resizable)])
        package.check(name, [own[0][0].graph for own in requests.values()], targets, toolchain)

    def make() -> dict[str, bytes]:
        arch = targets[0].arch
        has_own_code = package.system.triple(arch) != LINUX.triple(arch)
        groups = _compiled(name, requests, package.system if has_own_code else LINUX, package.profile)
        # The C compiler has a core to itself while the code is checked.
        with ThreadPoolExecutor(1) as pool:
            files = pool.submit(package.files, name, groups, toolchain)
            if check:
                checked = _compiled(name, requests, LINUX, package.profile) if has_own_code else groups
                for same_target in zip(*(group.plans for group in checked), strict=True):
                    checker.check([shape for plan in same_target for shape in plan.shapes], has_own_code)
            return files.result()

    return _write(directory, make)


def _compiled(name: str, requests: Mapping[str, list[list[Request]]], system: System, profile: bool) -> list[Group]:
    flat = (request for own in requests.values() for shapes in own for request in shapes)
    for_system = [request._replace(target=dataclasses.replace(request.target, system=system)) for request in flat]
    plans = iter(compile_plans(for_system, f"{name}_tvmops"))

    def joined(shapes: Sequence[Request]) -> Plan:
        first, *others = (next(plans) for _ in shapes)
        return _profiled(first) if profile else dataclasses.replace(first, other_shapes=tuple(others))

    return [Group(key, list(map(joined, own))) for key, own in requests.items()]


def _profiled(plan: Plan) -> Plan:
    """Each node gets a copy of its code, whose symbols start with the node's name and number."""
    names = (re.sub("[^A-Za-z0-9]+", "_", node.name)[-80:].strip("_") for node in plan.graph.nodes)
    nodes = (
        with_prefix(node, f"node{i}_{name}__") for i, (node, name) in enumerate(zip(plan.nodes, names, strict=True))
    )
    return dataclasses.replace(plan, nodes=tuple(nodes), times_nodes=True)


def _write(directory: str | os.PathLike[str], make: Callable[[], Mapping[str, bytes]]) -> list[Path]:
    """Finds out whether the folder can be written before `make` spends its time."""
    folder = Path(directory)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".tvmops-", dir=folder) as drafts:
            return _publish(make(), Path(drafts), folder)
    except OSError as error:
        raise InputError(f"cannot write to {str(error.filename2 or folder)!r}: {error.strerror}") from None


def _targets(target: Any) -> list[Target]:
    """The most demanding first."""
    names = target if isinstance(target, list | tuple) else target.split(",") if isinstance(target, str) else [target]
    targets = list(dict.fromkeys(get_target(name) for name in names))
    if len(targets) > 1 and any(cpu.api for cpu in targets):
        raise refuse("target", [cpu.name for cpu in targets], "CPU targets, or a single GPU target")
    if len({cpu.arch for cpu in targets}) != 1:
        raise refuse("target", [cpu.name for cpu in targets], "one or more targets of the same architecture")
    if len({cpu.isa.features for cpu in targets}) < len(targets):
        accepted = "targets whose instruction sets differ, since the library chooses by those"
        raise refuse("target", [cpu.name for cpu in targets], accepted)
    return sorted(targets, key=lambda cpu: -len(cpu.isa.features))


def _keys(ops: object) -> list[str | None]:
    if isinstance(ops, Operator):
        return [None]
    if not isinstance(ops, Mapping | Sequence) or isinstance(ops, str) or not ops:
        raise refuse("ops", ops, "an operator, or a list or dict of at least one")
    return list(ops) if isinstance(ops, Mapping) else [str(index) for index in range(len(ops))]


def _spread(field: str, value: Any, ops: Any) -> list[Any]:
    """One value, or None, for each operator."""
    if isinstance(ops, Operator):
        return [value]
    if value is None:
        return [None] * len(ops)
    if isinstance(ops, Mapping):
        if not isinstance(value, Mapping) or not value.keys() <= ops.keys():
            raise InputError(f"{field} must be a dict whose keys are among the operators' names, {list(ops)}")
        return [value.get(key) for key in ops]
    if not isinstance(value, Sequence) or len(value) != len(ops):
        raise InputError(f"{field} must be a list with one entry, or None, for each of the {len(ops)} operators")
    return list(value)


def _publish(files: Mapping[str, bytes], drafts: Path, folder: Path) -> list[Path]:
    """Replaces no file until all are written. A program that has the old library open keeps it."""
    for name, content in files.items():
        if (folder / name).is_dir():
            raise InputError(f"cannot write {str(folder / name)!r}, which is a folder")
        (drafts / name).write_bytes(content)
    return [(drafts / name).replace(folder / name) for name in files]
