"""How each system's shared library is linked, so that it shows only its own functions and loads widely."""

import re
from collections.abc import Sequence

from tvmops.library.drivers import stand_in
from tvmops.library.glibc import system_libraries
from tvmops.library.source import C_SOURCES
from tvmops.targets.systems import ANDROID, LINUX, MACOS, MUSL, WINDOWS, System
from tvmops.toolchain.compilers import Workshop


def shared_files(
    shop: Workshop, name: str, inputs: Sequence[str], symbols: Sequence[str], keeps_symbols: bool
) -> dict[str, bytes]:
    """The library, and on Windows also the import library for it."""
    system = shop.toolchain.system
    file = system.shared_library.format(name)
    if system == WINDOWS:
        shop.add({"library.def": "\n".join(["EXPORTS", *symbols, ""])})
        flags = ["library.def", "-Wl,--out-implib,imports.lib"]
    elif system == MACOS:
        flags = [f"-Wl,-install_name,@rpath/{file}"]  # The kernels' symbols are private already.
    else:
        shop.add({"library.map": f"{{ global: {'; '.join(symbols)}; local: *; }};"})
        flags = [f"-Wl,-soname,{file}", "-Wl,--version-script=library.map", *_c_library(shop)]
    files = {file: shop.link("-shared", *inputs, *flags, name=file, keeps_symbols=keeps_symbols)}
    return files | ({f"{name}.lib": shop.read("imports.lib")} if system == WINDOWS else {})


def _c_library(shop: Workshop) -> list[str]:
    if shop.toolchain.system != ANDROID:
        return system_libraries(shop)
    if not shop.toolchain.is_zig:
        return []
    functions = re.findall(
        r"^[\w ]+ \*?(\w+)\(.*\);$", (C_SOURCES / "systems/bionic.h").read_text("utf-8"), re.MULTILINE
    )
    return ["-nostdlib", "-rtlib=compiler-rt", "-Wl,-z,defs", stand_in(shop, "libc.so", functions)]


def static_flags(system: System, api: str | None) -> list[str]:
    """What a program must link after the static library."""
    return [*{"opencl": ["-lOpenCL"], "cuda": ["-lcuda"], None: []}[api], *["-pthread"] * (system in (LINUX, MUSL))]
