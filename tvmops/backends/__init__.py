"""Backends turn one node into code for a kind of device. They import TVM only when they compile."""

import importlib
from typing import TYPE_CHECKING, NamedTuple

from tvmops.backends.manifest import CompiledNode, Launch
from tvmops.errors import InputError
from tvmops.graph.nodes import SingleOperator
from tvmops.graph.signature import Signature, signature_of
from tvmops.ops import ImageOperator, Operator
from tvmops.ops.fields import choice
from tvmops.schedules import check_config, space_of
from tvmops.schedules.config import Config
from tvmops.targets import Target

if TYPE_CHECKING:
    from tvmops.schedules.tile.program import Program


class Backend(NamedTuple):
    module: str  # has `compile_programs` and `source_of`
    source_forms: tuple[str, ...]  # what `source_text` can show
    resizes: bool  # whether one library can take images of any size

    def compile(
        self, signature: Signature, target: Target, config: Config, prefix: str, resizable: bool
    ) -> CompiledNode:
        """Every symbol of the code starts with `prefix`."""
        programs = self.programs(signature, target, config, resizable)
        return importlib.import_module(self.module).compile_programs(programs, config, prefix)

    def sizes(self, signature: Signature, target: Target, config: Config) -> CompiledNode:
        """The node with no code, which is enough to plan its memory and far quicker than compiling it."""
        from tvmops.backends.regions import manifest_of

        return manifest_of(self.programs(signature, target, config, False), config, b"", lambda *_: Launch("", (), 1))

    def programs(self, signature: Signature, target: Target, config: Config, resizable: bool) -> list["Program"]:
        if resizable and not self.resizes:
            raise InputError(f"a kernel for {target} cannot be resizable; build or export one for each shape")
        if resizable and not isinstance(signature.op, ImageOperator):
            raise InputError(f"a {type(signature.op).__name__} cannot be resizable; export one for each shape")
        if resizable and isinstance(signature.op, ImageOperator):
            signature.op.resized(1, 1, 1)  # raises if small inputs would have no output
        from tvmops.schedules.tile.program import programs_for

        check_config(signature.op, target, config)
        space = space_of(signature.op, target, config)
        return programs_for(signature, target, resizable, lambda program: space.build(program, dict(config.knobs)))


_GPU = Backend("tvmops.backends.gpu.lowering", ("tir", "gpu"), resizes=False)
_BACKENDS = {
    None: Backend("tvmops.backends.cpu.lowering", ("tir", "llvm", "asm"), resizes=True),
    "opencl": _GPU,
    "cuda": _GPU,
}


def backend_of(target: Target) -> Backend:
    return _BACKENDS[target.api]


def source_text(op: Operator, target: Target, config: Config, form: str) -> str:
    """An operator's code in one of its backend's `source_forms`."""
    backend = backend_of(target)
    form = choice(*backend.source_forms)(f"--source for a {'GPU' if target.api else 'CPU'}", form)
    programs = backend.programs(signature_of(SingleOperator(op).nodes[0])[0], target, config, resizable=False)
    return importlib.import_module(backend.module).source_of(programs, form)
