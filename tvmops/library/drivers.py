"""Links against a GPU driver, or another library, that the building machine need not have."""

import re
from collections.abc import Sequence

from tvmops.library.source import C_SOURCES
from tvmops.targets.gpu import Api
from tvmops.targets.gpu_host import DRIVERS
from tvmops.toolchain.compilers import Workshop


def api_flags(api: Api | None) -> list[str]:
    """For compiling gpu/runtime.c."""
    return ["-DTVMOPS_CUDA"] if api == "cuda" else []


def driver_library(shop: Workshop, api: Api) -> str:
    """A stand-in with the driver's name and functions, to link after the objects."""
    functions = re.findall(r"^\w+ (c[lu][A-Z]\w+)\(", (C_SOURCES / f"gpu/{api}_api.h").read_text("utf-8"), re.MULTILINE)
    # Android's libraries have no version in their names.
    return stand_in(shop, DRIVERS[api].removesuffix(".1" if "__ANDROID__" in shop.macros() else ""), functions)


def stand_in(shop: Workshop, name: str, functions: Sequence[str], *flags: str) -> str:
    """A library of empty functions, which gives the linker the names that the real one has."""
    shop.add({"stand_in.c": "".join(f"void {function}(void) {{}}\n" for function in functions)})
    shop.cc(
        "-shared", "-nostdlib", "-fno-builtin", "-fPIC", "-w", f"-Wl,-soname,{name}", *flags, "stand_in.c", "-o", name
    )
    return name
