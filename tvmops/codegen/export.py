"""Writes operators as a library that needs neither TVM nor Python."""

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tvmops import records, schedules
from tvmops.codegen.drivers import api_flags, driver_library
from tvmops.codegen.glibc import system_libraries
from tvmops.codegen.gpu_header import add_gpu_entry_points, gpu_header_text
from tvmops.codegen.gpu_manifest import GpuKernel
from tvmops.codegen.groups import AnyGroup, Group, check_names
from tvmops.codegen.header import add_entry_points, header_text
from tvmops.codegen.library import compile_gpu_kernel, compile_kernel
from tvmops.codegen.network import network_group, refuse_options
from tvmops.codegen.status import thread_count
from tvmops.codegen.table import Source
from tvmops.codegen.toolchain import Compiler, Toolchain, find_toolchain
from tvmops.codegen.tvm_module import tvm_module
from tvmops.codegen.weights import Parameters, check_operator, take_parameters
from tvmops.codegen.workers import compile_all
from tvmops.errors import InputError
from tvmops.ops import Operator
from tvmops.ops.fields import boolean, choice, refuse
from tvmops.ops.graph import Graph
from tvmops.records.log import LogPath
from tvmops.schedules import Config
from tvmops.targets import GpuTarget, Target, get_target
from tvmops.targets.gpu import Api

Job = tuple[Operator, Target, Config, str, bool]  # the arguments of compile_kernel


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
    cc: Compiler = None,
    format: str = "c",
    device_model: str | None = None,
) -> list[Path]:
    """Writes NAME.h, libNAME.so and libNAME.a, or for the format "tvm" NAME.so, and returns their paths.

    One operator's functions start with NAME_, a list's with NAME_0_, NAME_1_, ... and a dict's with NAME_KEY_.
    `weights` and `bias` are embedded. For a list or a dict of operators they are one too, and `config` may be.
    A model from `load_model` is one group of functions, with its weights embedded.
    Of several targets, the library runs the most demanding one that the CPU allows.
    `threads` and `device_model` only say which records of the log to prefer.
    """
    targets = _targets(target)
    toolchain = find_toolchain(targets[0].arch, cc)
    package = tvm_module if choice("c", "tvm")("format", format) == "tvm" else _c_library
    threads, resizable = thread_count(threads), boolean("resizable", resizable)
    if isinstance(ops, Graph):
        other_format = None if package is _c_library else format
        refuse_options(weights=weights, bias=bias, config=config, resizable=resizable or None, format=other_format)
        ops.check_supported()
        check_names(name, [], toolchain)
        compile_network = partial(network_group, name, ops, targets, threads, log, device_model)
        return _write(directory, lambda: _c_library(name, [compile_network()], toolchain))
    if isinstance(targets[0], GpuTarget) and package is not _c_library:
        raise refuse("format", format, "'c' for a GPU target")
    keys = _keys(ops)
    check_names(name, [key for key in keys if key is not None], toolchain)

    named: dict[str, Parameters] = {}
    jobs: list[Job] = []
    configs = [config] * len(keys) if isinstance(config, Config) else _spread("config", config, ops)
    columns = (_spread(field, value, ops) for field, value in (("ops", ops), ("weights", weights), ("bias", bias)))
    for key, forced, op, own_weights, own_bias in zip(keys, configs, *columns, strict=True):
        embeds = own_weights is not None or own_bias is not None
        parameters = take_parameters(op, own_weights, own_bias) if embeds else Parameters(check_operator(op))
        named[name if key is None else f"{name}_{key}"] = parameters
        for cpu in targets:
            chosen = forced or records.choose(parameters.op, cpu, threads, log, device_model).config
            schedules.check_config(parameters.op, cpu, chosen)
            jobs.append((parameters.op, cpu, chosen, f"{name}_tvmops{len(jobs)}_", resizable))

    def make() -> dict[str, bytes]:
        if isinstance(targets[0], GpuTarget):
            return _gpu_library(name, targets[0], named, compile_all(compile_gpu_kernel, jobs), toolchain)
        kernels = iter(compile_all(compile_kernel, jobs))
        groups = [Group(key, value, tuple(next(kernels) for _ in targets)) for key, value in named.items()]
        return package(name, groups, toolchain)

    return _write(directory, make)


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
    if len(targets) > 1 and any(isinstance(cpu, GpuTarget) for cpu in targets):
        raise refuse("target", [cpu.name for cpu in targets], "CPU targets, or a single GPU target")
    if len({cpu.arch for cpu in targets}) != 1:
        raise refuse("target", [cpu.name for cpu in targets], "one or more targets of the same architecture")
    if len({cpu.features for cpu in targets}) < len(targets):
        accepted = "targets whose instruction sets differ, since the library chooses by those"
        raise refuse("target", [cpu.name for cpu in targets], accepted)
    return sorted(targets, key=lambda cpu: -len(cpu.features))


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


def _c_library(name: str, groups: Sequence[AnyGroup], toolchain: Toolchain) -> dict[str, bytes]:
    source = Source(['#include "runtime.c"'])
    functions = add_entry_points(source, name, groups)
    return _link(name, header_text(name, groups), source, functions, toolchain)


def _gpu_library(
    name: str, target: GpuTarget, named: Mapping[str, Parameters], kernels: Sequence[GpuKernel], toolchain: Toolchain
) -> dict[str, bytes]:
    groups = [Group(key, value, (kernel.host,)) for (key, value), kernel in zip(named.items(), kernels, strict=True)]
    source = Source(['#include "gpu_runtime.c"'])
    functions = add_gpu_entry_points(source, name, target, groups, kernels)
    return _link(name, gpu_header_text(name, target, groups), source, functions, toolchain, target.gpu.api)


def _link(
    name: str, header: str, source: Source, functions: Sequence[str], toolchain: Toolchain, api: Api | None = None
) -> dict[str, bytes]:
    visible = "".join(f"{function}; " for function in functions)
    files = {"library.c": source.text, "library.map": f"{{ global: {visible}local: *; }};", **source.files}
    with toolchain.workshop(files) as shop:
        objects = [shop.compile("library.c", *api_flags(api)), *source.objects]
        needed = [*([driver_library(shop, api)] if api else []), *system_libraries(shop)]
        flags = ("-shared", f"-Wl,-soname,lib{name}.so", "-Wl,--version-script=library.map")
        return {
            f"{name}.h": header.encode(),
            f"lib{name}.so": shop.link(*flags, *objects, *needed),
            f"lib{name}.a": shop.archive(*objects),
        }


def _publish(files: Mapping[str, bytes], drafts: Path, folder: Path) -> list[Path]:
    """Replaces no file until all are written. A program that has the old library open keeps it."""
    for name, content in files.items():
        if (folder / name).is_dir():
            raise InputError(f"cannot write {str(folder / name)!r}, which is a folder")
        (drafts / name).write_bytes(content)
    return [(drafts / name).replace(folder / name) for name in files]
