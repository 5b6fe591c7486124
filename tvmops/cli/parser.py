"""The command line's options."""

import argparse
import re
from pathlib import Path
from typing import Any, NoReturn

from tvmops import __version__
from tvmops.errors import InputError, unknown

_UNITS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_DURATION_PART = r"(\d{1,9}(?:\.\d*)?|\.\d+) *(min|sec|[smh]|$) *"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`")

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            raise unknown(action.dest, value, action.choices)


def duration(text: str) -> float:
    parts = re.findall(_DURATION_PART, text.lower()) if re.fullmatch(f"(?:{_DURATION_PART})+", text.lower()) else []
    if not (seconds := sum(float(number) * _UNITS[unit] for number, unit in parts)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive duration, such as 90, 45s, 3m or 1h30m")
    return seconds


def size(text: str) -> int:
    """In bytes."""
    if not (match := re.fullmatch(r"(\d{1,12}(?:\.\d+)?) *(?:([kmg])(i?))?b?", text.strip().lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size, such as 500000, 512kB or 1.5MiB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmg".index(match[2] or " "))


def numbers(text: str) -> list[float]:
    try:
        return list(map(float, re.split(r"[,\s]+", text.strip("()[] "))))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a number or a list of them, such as 123.7,116.3,103.5"
        ) from None


def shape(text: str) -> tuple[int, ...]:
    words = re.split(r"\s*[,x× ]\s*", text.lower().strip("()[] "))
    if not all(re.fullmatch("[0-9]{1,10}", word) for word in words):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape, such as 1,224,224,3 or (batch, height, width)")
    return tuple(map(int, words))


def named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    """The name may be empty."""
    name, _, extents = text.rpartition("=")
    return name, shape(extents)


class _Shapes(argparse.Action):
    """Collects `shapes`, each a shape or shapes by name. An input that is given again starts the next."""

    def __call__(self, parser: Any, options: Any, values: Any, flag: Any = None) -> None:
        (name, extents), shapes = values, options.shapes
        if shapes and isinstance(shapes[0], dict) != bool(name):
            raise argparse.ArgumentError(self, "give a name with each shape, or with none")
        if name and shapes and name not in shapes[-1]:
            options.shapes = [*shapes[:-1], shapes[-1] | {name: extents}]
        else:
            options.shapes = [*shapes, {name: extents} if name else extents]
        options.input_shape = options.shapes[0]


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tvmops",
        description="Tunes, checks and exports convolution kernels as a plain C library.",
        epilog="Start with: tvmops tune mobilenet_v2 --budget 3m. Exit status: 0 done, 1 a check failed, 2 bad input.",
    )
    parser.add_argument("--version", action="version", version=f"tvmops {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, workloads: str | None = "+") -> Any:
        subparser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if workloads:
            _add_shared_options(subparser, workloads)
        return subparser.add_argument

    option = command("tune", "search for each layer's fastest config, and add it to the log")
    option("--budget", type=duration, default=60.0, metavar="TIME", help="time in all, such as 90s or 3m (default: 1m)")
    bundle = {"type": Path, "metavar": "FILE", "help": "run nothing: write a program for a machine with no network"}
    option("--bundle", **bundle)
    option("--candidates", type=int, default=24, metavar="N", help="configs of each layer in a bundle (default: 24)")

    option = command(
        "validate", "check kernels against the NumPy reference, or a model against its own runtime", workloads="*"
    )
    option(
        "--suite", type=str.lower, choices=("precommit", "nightly"), help="the default without a workload: precommit"
    )
    option("--sample", type=int, metavar="N", help="run only N cases, spread over the suite")
    option("--seed", type=int, default=0, help="picks the data and the sample (default: 0)")
    stack = "for a model: a .npy file with an input, or a stack of them; once for each input (default: random data)"
    option("--input", type=Path, action="append", metavar="FILE", help=stack)
    as_json = {"type": Path, "metavar": "FILE", "help": "also write the results to this file"}
    option("--json", **as_json)
    option("--bundle", **bundle)

    option = command("bench", "time a model, or each layer, against other libraries")
    rivals = "of xnnpack, onnxruntime, openvino, ncnn, mnn, memcpy and pytorch, or none (default: all installed ones)"
    option("--against", type=names, metavar="NAMES", help=rivals)
    option("--time", type=duration, default=0.8, help="per layer, for five libraries (default: 0.8s)")
    option("--per-layer", action="store_true", help="time a model's layers one by one, not the whole")
    option("--profile", action="store_true", help="time each node of a model within whole runs, with no rivals")
    option("--no-roofline", dest="roofline", action="store_false", help="do not measure the device's limits")
    option("--json", type=Path, metavar="FILE", help="write all figures to this file")
    option("--html", type=Path, metavar="FILE", help="write a page with charts to this file")
    option("--bundle", **bundle)

    option = command("export", "write a C header and libraries; --target may list several, with commas")
    option("-o", "--output", type=Path, required=True, metavar="DIR", help="the folder to write to")
    option("--name", help="of the files and the C functions (default: the workload's)")
    option("--format", type=str.lower, choices=("c", "tvm"), default="c", help="tvm: for tvm.runtime.load_module")
    systems = ("linux", "musl", "android", "macos", "windows", "none")
    option(
        "--system", type=str.lower, choices=systems, default="linux", help="to link for (default: linux, with glibc)"
    )
    option("--cmake", action="store_true", help="also write NAMEConfig.cmake, for find_package")
    option("--python", action="store_true", help="also write NAME.py, which runs the library with NumPy alone")
    option("--profile", action="store_true", help="time a model's nodes in each run, and name its code after them")
    option("--max-memory", type=size, metavar="SIZE", help="for a model's packed weights and workspace, such as 512kB")
    option("--resizable", action="store_true", help="add NAME_reshape, for other batches, heights and widths")
    option("--no-check", dest="check", action="store_false", help="do not run the code before writing it")

    option = command("show", "list the layers and their configs")
    option("--source", type=str.lower, choices=("tir", "llvm", "asm", "gpu"), help="print the generated code instead")
    option("--json", **as_json)

    option = command("collect", "read a bundle's results, and add its timings to the log", workloads=None)
    option("results", type=Path, metavar="FILE")
    option("--log", type=Path, metavar="FILE", help="the tuning log (default: your own)")

    command("devices", "list what this machine can build for and run", workloads=None)
    return parser


def _add_shared_options(parser: argparse.ArgumentParser, workloads: str) -> None:
    option = parser.add_argument_group("workload").add_argument
    sources = "a .onnx or .tflite model, a built-in network such as mobilenet_v2, or a TOML or JSON list of operators"
    option("workloads", nargs=workloads, metavar="WORKLOAD", help=sources)
    option("--layers", type=names, metavar="NAMES", help="only these layers, as `tvmops show` names them")
    option("--dtype", help="float32, float16, int8, uint8 or int16, for all layers")
    option("--layout", help="NHWC or NCHW, for all layers")
    shapes = "batch,height,width or a whole shape in the layout; for a model also NAME=SHAPE, once for each input"
    shapes += ". Repeat it for several shapes"
    parser.set_defaults(shapes=[])
    option("--input-shape", type=named_shape, action=_Shapes, metavar="SHAPE", help=shapes)
    option("--inputs", type=names, metavar="NAMES", help="start a model at these tensors")
    option("--outputs", type=names, metavar="NAMES", help="end a model at these tensors")
    rounding = "of an 8-bit TFLite model: tflite is exact to its reference kernels (default), fp32 is faster"
    option("--rounding", type=str.lower, choices=("tflite", "fp32"), help=rounding)
    precision = "float16 runs float32 convolutions in float16: twice as fast on Armv8.2, and less accurate"
    option("--precision", type=str.lower, choices=("float32", "float16"), default="float32", help=precision)
    option("--no-winograd", dest="winograd", action="store_false", help="keep float convolutions to the direct sum")
    frames = "the model's image input becomes uint8 frames, height × width × channels, in this order of channels"
    option("--frames", type=str.lower, choices=("rgb", "bgr"), help=frames)
    option("--mean", type=numbers, metavar="R,G,B", help="subtracted from the frames' bytes (default: 0)")
    option("--std", type=numbers, metavar="R,G,B", help="divides the frames' bytes, after the mean (default: 1)")

    option = parser.add_argument_group("machine").add_argument
    option("--target", default="native", help="from `tvmops devices`, or opencl or cuda (default: native, the CPU)")
    option("--device", help="ssh://user@host, adb://SERIAL, rpc://host:port/key or qemu (default: this machine)")
    option("--cpus", help="pin kernels to these CPUs of the device, such as 4-7")
    option("--threads", type=int, metavar="N", help="default: the device's cores")
    option("--log", type=Path, metavar="FILE", help="the tuning log (default: your own, in ~/.local/share/tvmops)")
    option("--cc", help="the C compiler: a path, a command line or zig")
