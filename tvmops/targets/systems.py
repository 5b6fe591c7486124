"""The operating systems that libraries are built for."""

from dataclasses import dataclass

from tvmops.errors import InputError, unknown
from tvmops.targets.cpu import Architecture

Triples = tuple[tuple[Architecture, str], ...]


@dataclass(frozen=True)
class System:
    name: str
    runtime: str  # its part of the C runtime is `library/c/systems/RUNTIME.c`
    # For LLVM, with all four parts. TVM does not normalize a triple, so LLVM would miss the system's conventions.
    triples: Triples
    zig_suffix: str  # what follows the architecture in ziglang's name for it
    shared_library: str  # a pattern for the file's name, if it has such libraries
    object_format: str = "ELF"

    def triple(self, arch: Architecture) -> str:
        if arch not in dict(self.triples):
            raise InputError(f"the system {self.name} is for {' and '.join(dict(self.triples))}, not for {arch}")
        return dict(self.triples)[arch]

    def __str__(self) -> str:
        return self.name


OLDEST_GLIBC, OLDEST_ANDROID = "2.28", 24
# Kernels call nothing but memcpy and memset, so those for glibc serve wherever calls and object files are alike.
_GNU: Triples = (
    ("x86_64", "x86_64-unknown-linux-gnu"),
    ("aarch64", "aarch64-unknown-linux-gnu"),
    ("armv7", "armv7l-unknown-linux-gnueabihf"),
)
_APPLE: Triples = (("x86_64", "x86_64-apple-macosx11.0.0"), ("aarch64", "arm64-apple-macosx11.0.0"))
_MINGW: Triples = (("x86_64", "x86_64-w64-windows-gnu"), ("aarch64", "aarch64-w64-windows-gnu"))

LINUX = System("linux", "linux", _GNU, f"linux-gnu{{hard}}.{OLDEST_GLIBC}", "lib{}.so")
MUSL = System("musl", "linux", _GNU, "linux-musl{hard}", "lib{}.so")
ANDROID = System(
    "android", "linux", (*_GNU[:2], ("armv7", "armv7-unknown-linux-androideabi")), "linux-android{soft}", "lib{}.so"
)
MACOS = System("macos", "macos", _APPLE, "macos.11.0", "lib{}.dylib", "Mach-O")
WINDOWS = System("windows", "windows", _MINGW, "windows-gnu", "{}.dll", "COFF")
NONE = System("none", "none", _GNU, "linux-musl{hard}", "")
SYSTEMS = {system.name: system for system in (LINUX, MUSL, ANDROID, MACOS, WINDOWS, NONE)}


def get_system(name: object) -> System:
    if str(name).lower() not in SYSTEMS or name is None:
        raise unknown("system", name, SYSTEMS)
    return SYSTEMS[str(name).lower()]
