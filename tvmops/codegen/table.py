"""The generated C around one compiled kernel: a trampoline for each stage, and the `tvmops_kernel` of c/kernel.h."""

import hashlib
from dataclasses import dataclass, field

import numpy as np

from tvmops.codegen.manifest import ALIGNMENT, CompiledKernel, Path, StageCall
from tvmops.ops import Convolution
from tvmops.targets import Target

_SHAPE = "const int64_t batch = job->batch, height = job->height, width = job->width;"


@dataclass
class Source:
    """One C file in the making, with the data and object files that go with it."""

    lines: list[str] = field(default_factory=list)
    files: dict[str, str | bytes] = field(default_factory=dict)

    @property
    def text(self) -> str:
        return "\n".join([*self.lines, ""])

    @property
    def objects(self) -> list[str]:
        return [name for name in self.files if name.endswith(".o")]

    def embed(self, symbol: str, data: bytes) -> None:
        """Defines a read-only array. The assembler copies it from a file, far faster than C would parse it."""
        # Named by content, since a compiler cache does not see what .incbin reads.
        name = f"{hashlib.sha256(data).hexdigest()[:32]}.bin"
        self.files[name] = data
        steps = (".pushsection .rodata", f".balign {ALIGNMENT}", f"{symbol}:", f'.incbin \\"{name}\\"', ".popsection")
        self.lines.append('__asm__("' + "\\n".join(steps) + '");')
        self.lines.append(f'extern const char {symbol}[] __attribute__((visibility("hidden")));')

    def add_kernel(self, kernel: CompiledKernel, name: str, fallback: str | None = None, public: bool = False) -> None:
        """Defines `name`, a `tvmops_kernel`. `fallback` is an earlier one, for CPUs that cannot run this one."""
        self.files[f"{name}.o"] = kernel.object_code
        self.embed(f"{name}_constants", kernel.constants)
        self.lines += [*_plan(kernel, name), *_pack(kernel, name)]
        _add_run(self, kernel, name)
        op = kernel.op
        fields: dict[str, object] = {
            "resizable": int(kernel.resizable),
            "has_weights": int(isinstance(op, Convolution)),
            "batch": op.input.batch,
            "height": op.input.height,
            "width": op.input.width,
            "element_bytes": np.dtype(op.dtype).itemsize,
            "packed_bytes": kernel.packed_bytes,
        }
        self.add_entry(name, kernel.target, fields, fallback, public)

    def add_task(self, name: str, *statements: str) -> None:
        """Defines a `tvmops_task`, whose statements may use `job`, `thread` and `task`."""
        self.lines.append(f"static void {name}(void *argument, size_t thread, size_t task) {{")
        self.lines += [*(f"  {line}" for line in ("const tvmops_job *job = argument;", *statements)), "}"]

    def add_entry(self, name: str, target: Target, own: dict[str, object], fallback: str | None, public: bool) -> None:
        """Defines the `tvmops_kernel` of the functions NAME_plan, NAME_pack and NAME_run."""
        fields = own | {
            "fallback": f"&{fallback}" if fallback else "NULL",
            "features": " | ".join(f"TVMOPS_{x.upper().replace('.', '_')}" for x in sorted(target.features)),
            **{function: f"{name}_{function}" for function in ("plan", "pack", "run")},
        }
        self.lines.append(f"{'' if public else 'static '}const tvmops_kernel {name} = {{")
        self.lines += [*(f"  .{key} = {value}," for key, value in fields.items()), "};"]


def declaration(stage: StageCall, integers: int) -> str:
    parameters = ", ".join(["void *"] * len(stage.pointers) + ["int32_t"] * integers)
    return f'int32_t {stage.symbol}({parameters}) __attribute__((visibility("hidden")));'


def call(stage: StageCall, bases: dict[str, str], *integers: str) -> str:
    pointers = (f"{bases[pointer.region]} + ({pointer.offset})" for pointer in stage.pointers)
    return f"{stage.symbol}({', '.join([*pointers, *integers])});"


def _on_first(paths: tuple[Path, ...], bodies: list[list[str]]) -> list[str]:
    """Runs the body of the first path whose condition holds, and returns."""
    lines = []
    for path, body in zip(paths, bodies, strict=True):
        lines += [f"  if ({path.condition}) {{", *(f"    {line}" for line in body), "    return;", "  }"]
    return lines


def _plan(kernel: CompiledKernel, name: str) -> list[str]:
    output = kernel.op.output
    shape = output.in_layout_order("batch", kernel.output_height, kernel.output_width, output.channels)
    sizes = {
        **{f"output_shape[{axis}]": extent for axis, extent in enumerate(shape)},
        "input_elements": kernel.input_size,
        "output_elements": kernel.output_size,
        "largest_buffer": kernel.largest_buffer,
    }
    workspaces = [
        [f"plan->shared_bytes = {path.shared_bytes};", f"plan->scratch_bytes = {path.scratch_bytes};"]
        for path in kernel.paths
    ]
    return [
        f"static void {name}_plan(int64_t batch, int64_t height, int64_t width, tvmops_plan *plan) {{",
        *(f"  plan->{key} = {value};" for key, value in sizes.items()),
        *_on_first(kernel.paths, workspaces),
        "}",
    ]


def _pack(kernel: CompiledKernel, name: str) -> list[str]:
    bases = {"packed": "packed", "weights": "weights", "bias": "bias", "constants": f"(char *){name}_constants"}
    lines = [declaration(stage, 1) for stage in kernel.packing]
    lines.append(f"static void {name}_pack(char *packed, char *weights, char *bias) {{")
    if isinstance(kernel.op, Convolution):
        lines += [f"  static int32_t zeros[{kernel.op.filters}];", "  if (!bias) bias = (char *)zeros;"]
    for stage in kernel.packing:
        lines.append(f"  for (int32_t task = 0; task < {stage.tasks}; task++) {call(stage, bases, 'task')}")
    return [*lines, "}"]


def _add_run(source: Source, kernel: CompiledKernel, name: str) -> None:
    bases = {region: f"job->{region}" for region in ("input", "output", "packed", "shared")}
    bases |= {"scratch": "job->scratch + thread * job->scratch_stride", "constants": f"(char *){name}_constants"}
    integers = ("task", "batch", "height", "width") if kernel.resizable else ("task",)
    launches = []
    for path_index, path in enumerate(kernel.paths):
        stages = {f"{name}_task_{path_index}_{index}": stage for index, stage in enumerate(path.stages)}
        launches.append([f"tvmops_stage(job, {task}, {stage.tasks});" for task, stage in stages.items()])
        for task, stage in stages.items():
            source.lines.append(declaration(stage, len(integers)))
            source.add_task(task, _SHAPE, call(stage, bases, *integers))
    source.lines += [
        f"static void {name}_run(tvmops_job *job) {{",
        f"  {_SHAPE}",
        *_on_first(kernel.paths, launches),
        "}",
    ]
