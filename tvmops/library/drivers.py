"""Links against a GPU driver that the building machine need not have."""

import re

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
    shop.add({"driver.c": "".join(f"void {function}(void) {{}}\n" for function in functions)})
    # Android's libraries have no version in their names.
    name = DRIVERS[api].removesuffix(".1" if "__ANDROID__" in shop.cc("-dM", "-E", "driver.c") else "")
    shop.cc("-shared", "-nostdlib", "-fPIC", "-w", f"-Wl,-soname,{name}", "driver.c", "-o", name)
    return name
