"""Writes operators as a library that needs neither TVM nor Python."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tvmops import records, schedules
from tvmops.codegen.glibc import system_libraries
from tvmops.codegen.groups import Group, check_names
from tvmops.codegen.header import add_entry_points, header_text
from tvmops.codegen.library import compile_kernel
from tvmops.codegen.manifest import CompiledKernel
from tvmops.codegen.status import thread_count
from tvmops.codegen.table import Source
from tvmops.codegen.toolchain import Compiler, Toolchain, find_toolchain
from tvmops.codegen.tvm_module import tvm_module
from tvmops.codegen.weights import Parameters, check_operator, take_parameters
from tvmops.codegen.workers import CompilePool
from tvmops.errors import InputError
from tvmops.ops import Operator
from tvmops.ops.fields import boolean, choice, refuse
from tvmops.schedules import Config
from tvmops.targets import Target, get_target, usable_cores

# With fewer kernels, starting workers takes longer than it saves.
_WORTH_A_POOL = 8

Job = tuple[Operator, Target, Config, str, bool]  # the arguments of compile_kernel


def export(
    ops: Operator | Sequence[Operator] | Mapping[str, Operator],
    directory: str | os.PathLike[str],
    *,
    name: str = "kernels",
    target: str | Target | Sequence[str | Target] = "native",
    weights: Any = None,
    bias: Any = None,
    threads: int | None = None,
    log: str | os.PathLike[str] | None = None,
    config: Config | Sequence[Config | None] | Mapping[str, Config] | None = None,
    resizable: bool = False,
    cc: Compiler = None,
    format: str = "c",
    device_model: str | None = None,
) -> list[Path]:
    """Writes NAME.h, libNAME.so and libNAME.a, or for the format "tvm" NAME.so, and returns their paths.

    One operator's functions start with NAME_, a list's with NAME_0_, NAME_1_, ... and a dict's with NAME_KEY_.
    `weights` and `bias` are embedded. For a list or a dict of operators they are one too, and `config` may be.
    Of several targets, the library runs the most demanding one that the CPU allows.
    `threads` and `device_model` only say which records of the log to prefer.
    """
    targets = _targets(target)
    toolchain = find_toolchain(targets[0].arch, cc)
    package = tvm_module if choice("c", "tvm")("format", format) == "tvm" else _c_library
    threads, resizable = thread_count(threads), boolean("resizable", resizable)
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

    folder = Path(directory)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".tvmops-", dir=folder) as drafts:
            kernels = iter(_compile_all(jobs))
            groups = [Group(key, value, tuple(next(kernels) for _ in targets)) for key, value in named.items()]
            return _publish(package(name, groups, toolchain), Path(drafts), folder)
    except OSError as error:
        raise InputError(f"cannot write to {str(error.filename2 or folder)!r}: {error.strerror}") from None


def _targets(target: Any) -> list[Target]:
    """The most demanding first."""
    names = target if isinstance(target, list | tuple) else target.split(",") if isinstance(target, str) else [target]
    targets = list(dict.fromkeys(get_target(name) for name in names))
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


def _compile_all(jobs: Sequence[Job]) -> list[CompiledKernel]:
    if len(jobs) < _WORTH_A_POOL or usable_cores() == 1:
        return [compile_kernel(*job) for job in jobs]
    with CompilePool() as pool:
        return [future.result() for future in [pool.call(compile_kernel, *job) for job in jobs]]


def _c_library(name: str, groups: Sequence[Group], toolchain: Toolchain) -> dict[str, bytes]:
    source = Source(['#include "runtime.c"'])
    visible = "".join(f"{function}; " for function in add_entry_points(source, name, groups))
    files = {"library.c": source.text, "library.map": f"{{ global: {visible}local: *; }};", **source.files}
    with toolchain.workshop(files) as shop:
        objects = [shop.compile("library.c"), *source.objects]
        flags = ("-shared", f"-Wl,-soname,lib{name}.so", "-Wl,--version-script=library.map")
        return {
            f"{name}.h": header_text(name, groups).encode(),
            f"lib{name}.so": shop.link(*flags, *objects, *system_libraries(shop)),
            f"lib{name}.a": shop.archive(*objects),
        }


def _publish(files: Mapping[str, bytes], drafts: Path, folder: Path) -> list[Path]:
    """Replaces no file until all are written. A program that has the old library open keeps it."""
    for name, content in files.items():
        if (folder / name).is_dir():
            raise InputError(f"cannot write {str(folder / name)!r}, which is a folder")
        (drafts / name).write_bytes(content)
    return [(drafts / name).replace(folder / name) for name in files]
