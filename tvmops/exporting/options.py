"""What an export is to consist of, and which of those choices go together."""

import keyword
import sys
from collections.abc import Sequence
from typing import NamedTuple

from tvmops.errors import InputError
from tvmops.graph.nodes import Graph, SingleOperator
from tvmops.library.interface import Group
from tvmops.library.packages import c_library, cmake_package, python_module, tvm_module
from tvmops.targets import Target
from tvmops.targets.systems import ANDROID, LINUX, MUSL, NONE, System
from tvmops.toolchain.compilers import Toolchain


class Package(NamedTuple):
    system: System
    format: str
    cmake: bool
    python: bool
    profile: bool

    def check(self, name: str, graphs: Sequence[Graph], targets: Sequence[Target], toolchain: Toolchain) -> None:
        """`graphs` are the operators, or the shapes of a model."""
        system, api, is_model = self.system, targets[0].api, not isinstance(graphs[0], SingleOperator)
        has_gaps = not all(port.tensor.fills_buffer for graph in graphs for port in graph.ports)
        is_tvm, is_taken = self.format == "tvm", keyword.iskeyword(name) or name in {*sys.stdlib_module_names, "numpy"}
        problems = {
            "the format 'tvm' is for a CPU; for a GPU target, format must be 'c'": is_tvm and api,
            "the format 'tvm' is for the system linux or musl": is_tvm and system not in (LINUX, MUSL),
            "the format 'tvm' holds one shape of a model": is_tvm and is_model and len(graphs) > 1,
            "cmake, python and profile go with the format 'c'": is_tvm and (self.cmake or self.python or self.profile),
            f"a GPU's library is for linux, musl or android, not {system}": api
            and system not in (LINUX, MUSL, ANDROID),
            "a GPU's library for android needs the NDK's clang; name it with --cc": (
                api and system == ANDROID and toolchain.is_zig
            ),
            "with no system an Arm core cannot be asked what it has, so name one target": (
                system == NONE and targets[0].arch != "x86_64" and len(targets) > 1
            ),
            "python and profile need a CPU target and a system": (self.python or self.profile)
            and (api or system == NONE),
            "the Python module takes no tensors with a channel stride": self.python and has_gaps,
            f"a Python module cannot be named {name!r}; give another name": self.python and is_taken,
            "profile is for a whole model in one shape": self.profile and not (is_model and len(graphs) == 1),
        }
        for problem, applies in problems.items():
            if applies:
                raise InputError(problem)

    def files(self, name: str, groups: Sequence[Group], toolchain: Toolchain) -> dict[str, bytes]:
        files = (tvm_module if self.format == "tvm" else c_library)(name, groups, toolchain)
        files |= cmake_package(name, groups, self.system) if self.cmake else {}
        return files | (python_module(name, groups, self.system) if self.python else {})
