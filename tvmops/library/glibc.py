"""Links against a new glibc so that the result also loads on an old one.

glibc 2.32 and 2.34 moved the thread and loader functions into libc and gave them new symbol versions. Asking libc for
the old versions is not enough, since a loader before 2.30 insists on finding a symbol in the file that the link
named. So the link is shown stand-ins for the old libpthread and libdl, which every later glibc still honours.
"""

from tvmops.library.drivers import stand_in
from tvmops.library.source import C_SOURCES
from tvmops.toolchain.compilers import Workshop

_FIRST_VERSION = {"x86_64": "GLIBC_2.2.5", "aarch64": "GLIBC_2.17", "armv7": "GLIBC_2.4"}
_THREADS = {"libpthread.so.0": ("pthread_create", "pthread_join", "pthread_once", "pthread_sigmask")}
_LOADER = {"libdl.so.2": ("dlopen", "dlsym", "dlclose", "dlerror")}
_PROBE = """#include <limits.h>
#if defined(__GLIBC__) && __GLIBC__ * 100 + __GLIBC_MINOR__ >= 232
has_moved_symbols
#endif
"""


def system_libraries(shop: Workshop, is_program: bool = False) -> list[str]:
    """What to link after the objects of a library that uses threads, or of a program that also loads libraries."""
    shop.add({"probe.c": _PROBE})
    if "has_moved_symbols" not in shop.cc("-E", "probe.c"):
        return ["-pthread", "-ldl"] if is_program else ["-pthread"]
    version = _FIRST_VERSION[shop.toolchain.arch]
    libraries = _THREADS | _LOADER if is_program else _THREADS
    shop.add({"stand_in.map": f"{version} {{ global: *; }};"})
    for library, functions in libraries.items():
        stand_in(shop, library, functions, "-Wl,--version-script=stand_in.map")
    if not is_program:
        return list(libraries)
    start = shop.compile(str(C_SOURCES / "systems/old_start.c"), f'-DFIRST_VERSION="{version}"')
    return [start, "-Wl,--wrap=__libc_start_main", *libraries]
