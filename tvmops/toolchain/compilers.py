"""Finds a C compiler for an architecture and a system, and runs it."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tvmops.errors import InputError, ToolError
from tvmops.targets.cpu import Architecture
from tvmops.targets.host import host_architecture
from tvmops.targets.systems import ANDROID, LINUX, MACOS, MUSL, NONE, OLDEST_ANDROID, WINDOWS, System
from tvmops.toolchain.symbols import kind_of

GNU_TRIPLES = {"x86_64": "x86_64-linux-gnu", "aarch64": "aarch64-linux-gnu", "armv7": "arm-linux-gnueabihf"}

_ZIG_ADVICE = "run `pip install ziglang`, or name a compiler with --cc"

Compiler = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Toolchain:
    arch: Architecture
    command: tuple[str, ...]
    is_zig: bool = False
    system: System = LINUX

    @property
    def identity(self) -> tuple[object, ...]:
        """Changes when the compiler is replaced, and takes no process to find out."""
        program = Path(self.command[0]).stat()
        return self.command, program.st_size, program.st_mtime_ns

    @contextmanager
    def workshop(self, files: Mapping[str, str | bytes]) -> Iterator["Workshop"]:
        """A temporary folder that holds `files`."""
        try:
            with tempfile.TemporaryDirectory(prefix="tvmops-") as folder:
                shop = Workshop(self, Path(folder))
                shop.add(files)
                yield shop
        except OSError as error:
            raise ToolError(f"cannot compile with {self} in {tempfile.gettempdir()!r}: {error}") from None

    def warm_up(self) -> None:
        """The first link of ziglang builds its support libraries, which takes minutes."""
        if self.is_zig:
            with self.workshop({"empty.c": ""}) as shop:
                shop.link("-shared", shop.compile("empty.c"))

    def __str__(self) -> str:
        return "ziglang" if self.is_zig else shlex.join(self.command)


@dataclass(frozen=True)
class Workshop:
    """Tools run in its folder on files with fixed names, so no path of the user's reaches them."""

    toolchain: Toolchain
    folder: Path

    def add(self, files: Mapping[str, str | bytes]) -> None:
        for name, content in files.items():
            (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def read(self, name: str) -> bytes:
        return (self.folder / name).read_bytes()

    def cc(self, *arguments: str) -> str:
        return self._run(*self.toolchain.command, *arguments)

    def macros(self) -> str:
        """Those that the compiler defines, which tell what it makes code for."""
        self.add({"empty.c": ""})
        return self.cc("-dM", "-E", "empty.c")

    def compile(self, source: str, *flags: str) -> str:
        """Returns the name of the object file."""
        name, toolchain = f"{Path(source).stem}.o", self.toolchain
        # Some 32-bit systems default to wide times, whose functions old C libraries lack.
        portable = ["-std=gnu11", "-fPIC", "-fwrapv", "-U_TIME_BITS", "-U_FILE_OFFSET_BITS"]
        if toolchain.system in (NONE, ANDROID):
            portable += ["-fno-stack-protector", "-U_FORTIFY_SOURCE", *["-ffreestanding"] * (toolchain.system == NONE)]
        if (toolchain.system, toolchain.arch) == (ANDROID, "aarch64"):
            portable += ["-mno-outline-atomics"]  # whose helpers only the NDK has
        # Raspberry Pi OS compiles for Armv6, which has neither `yield` nor atomics of 64 bits.
        if toolchain.arch == "armv7" and re.search(r"__ARM_ARCH [456]\b", self.macros()):
            portable += ["-march=armv7-a", "-mfpu=vfpv3-d16"]
        self.cc("-c", "-pipe", "-O2", "-g0", *portable, "-I.", *flags, source, "-o", name)
        (format, arch), system = kind_of(self.read(name)), toolchain.system
        if (format, arch) != (system.object_format, toolchain.arch):
            problem = (
                f"the compiler {toolchain} makes {f'{format} code for {arch}' if arch else 'code for another CPU'}"
            )
            raise ToolError(f"{problem}, but the target needs {system} on {toolchain.arch}")
        return name

    def link(self, *arguments: str, name: str = "linked.out", keeps_symbols: bool = False) -> bytes:
        toolchain, flags = self.toolchain, []
        if toolchain.system.object_format == "ELF":
            # Arm systems have pages of up to 64 KiB, and Android of 16 KiB on every CPU.
            page = 64 << 10 if toolchain.arch != "x86_64" else 16 << 10 if toolchain.system == ANDROID else 4 << 10
            flags = ["-Wl,-z,noexecstack", f"-Wl,-z,max-page-size={page}"]
        # zig's own support code comes with a megabyte of debugging data.
        flags += ["-s"] * (toolchain.is_zig and not keeps_symbols)
        self.cc(*arguments, *flags, "-o", name)
        return self.read(name)

    def archive(self, *objects: str) -> bytes:
        self._run(*self._archiver(), "rcs" + "D" * (self.toolchain.system != MACOS), "archive.a", *objects)
        return self.read("archive.a")

    def _archiver(self) -> tuple[str, ...]:
        if self.toolchain.is_zig:
            return self.toolchain.command[0], "ar"
        # The Android NDK has only the first.
        for name in ("llvm-ar", "ar"):
            if found := shutil.which(self.cc(f"-print-prog-name={name}").strip()):
                return (found,)
        raise ToolError(f"found no archiver (ar or llvm-ar) for {self.toolchain}; install binutils")

    def _run(self, *command: str) -> str:
        done = subprocess.run(
            command, cwd=self.folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            raise ToolError(f"{shlex.join(command)} failed:\n{done.stderr[-2000:].strip()}")
        return done.stdout


def find_toolchain(arch: Architecture, cc: Compiler = None, system: System = LINUX) -> Toolchain:
    """The compiler that `cc` names: a path, a command line or "zig". By default, the first one found."""
    system.triple(arch)  # raises if the system lacks the architecture
    if cc is not None and cc != "zig":
        return _named(arch, os.fspath(cc), system)
    for program, *flags in () if cc else _usual_compilers(arch, system):
        if found := shutil.which(program):
            return Toolchain(arch, (found, *flags), system=system)
    if (package := importlib.util.find_spec("ziglang")) and package.origin:
        zig, is_32 = str(Path(package.origin).with_name("zig")), arch == "armv7"
        suffix = system.zig_suffix.format(hard="eabihf" * is_32, soft="eabi" * is_32)
        flags = ["-target", f"arm-{suffix}", "-mcpu=generic+v7a+vfp3d16"] if is_32 else ["-target", f"{arch}-{suffix}"]
        return Toolchain(arch, (zig, "cc", *flags), is_zig=True, system=system)
    advice = how_to_install(arch) if system in (LINUX, NONE) and sys.platform == "linux" else _ZIG_ADVICE
    raise ToolError(f"found no {'ziglang' if cc else 'C compiler'} for {system} on {arch}: {advice}")


def _usual_compilers(arch: Architecture, system: System) -> list[tuple[str, ...]]:
    is_native, gnu = arch == host_architecture(), GNU_TRIPLES[arch]
    if system in (LINUX, NONE):
        return [*((name,) for name in ("cc", "gcc", "clang") if is_native), (f"{gnu}-gcc",)]
    if system == MUSL:
        return [*[("musl-gcc",)] * is_native, (f"{gnu.replace('gnu', 'musl')}-gcc",)]
    if system == ANDROID:
        return [
            (f"{'armv7a-linux-androideabi' if arch == 'armv7' else f'{arch}-linux-android'}{OLDEST_ANDROID}-clang",)
        ]
    if system == WINDOWS:
        return [(f"{arch}-w64-mingw32-gcc",)]
    return [("cc", "-arch", arch.replace("aarch64", "arm64"), "-mmacosx-version-min=11.0")] * (sys.platform == "darwin")


def how_to_install(arch: Architecture) -> str:
    package = "gcc" if arch == host_architecture() else f"gcc-{GNU_TRIPLES[arch].replace('_', '-')}"
    return f"run `apt install {package}` or `pip install ziglang`, or name a compiler with --cc"


def _named(arch: Architecture, cc: str, system: System) -> Toolchain:
    try:
        program, *flags = [cc] if shutil.which(cc) else shlex.split(cc)
    except ValueError:
        raise InputError(f"cc is {cc!r}, but must be a compiler's path or command line, or 'zig'") from None
    if not (found := shutil.which(program)):
        raise ToolError(f"cc is {cc!r}, but there is no program {program!r}; check its path")
    return Toolchain(arch, (str(Path(found).absolute()), *flags), system=system)
