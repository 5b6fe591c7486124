"""The libraries that tvmops is timed against. Each is optional, and is imported only in a process of its own."""

from collections.abc import Iterable
from importlib.util import find_spec
from typing import NamedTuple

from tvmops.errors import ToolError, install_advice, unknown


class RivalLibrary(NamedTuple):
    rival_class: str  # in the module that has the library's name
    packages: tuple[str, ...]  # its own is the last

    @property
    def runs_models(self) -> bool:
        """A model needs none of the packages that write a layer as a file."""
        return all(find_spec(package) for package in self.packages[-1:])

    @property
    def is_installed(self) -> bool:
        return all(find_spec(package) for package in self.packages)


LIBRARIES = {
    "xnnpack": RivalLibrary("Xnnpack", ("ai_edge_litert",)),
    "onnxruntime": RivalLibrary("OnnxRuntimeLayer", ("onnx", "onnxruntime")),
    "openvino": RivalLibrary("OpenVinoLayer", ("onnx", "openvino")),
    "ncnn": RivalLibrary("Ncnn", ("ncnn",)),
    "mnn": RivalLibrary("MnnLayer", ("onnx", "MNN")),
    "memcpy": RivalLibrary("Memcpy", ()),
}
INSTALL_ADVICE = install_advice("rivals")


def select(names: Iterable[str] | None) -> list[str]:
    """Checks the names. None means all that are installed."""
    if names is None:
        return [name for name, library in LIBRARIES.items() if library.is_installed]
    chosen = list(dict.fromkeys(name.lower() for name in names))
    for name in chosen:
        if name not in LIBRARIES:
            raise unknown("rival", name, LIBRARIES)
        if not LIBRARIES[name].is_installed:
            raise ToolError(f"{name} is not installed. {INSTALL_ADVICE}")
    return chosen
