"""Finds a C compiler for an architecture, and runs it."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tvmops.errors import InputError, ToolError
from tvmops.targets.cpu import Architecture
from tvmops.targets.host import elf_architecture, host_architecture

OLDEST_GLIBC = "2.28"
GNU_TRIPLES = {"x86_64": "x86_64-linux-gnu", "aarch64": "aarch64-linux-gnu", "armv7": "arm-linux-gnueabihf"}

Compiler = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Toolchain:
    arch: Architecture
    command: tuple[str, ...]
    is_zig: bool = False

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

    def compile(self, source: str, *flags: str) -> str:
        """Returns the name of the object file."""
        name = f"{Path(source).stem}.o"
        # Some 32-bit systems default to wide times, whose functions old C libraries lack.
        portable = ("-std=gnu11", "-fPIC", "-fwrapv", "-U_TIME_BITS", "-U_FILE_OFFSET_BITS")
        self.cc("-c", "-pipe", "-O2", "-g0", *portable, "-I.", *flags, source, "-o", name)
        wanted, made = self.toolchain.arch, elf_architecture(self.read(name))
        if made != wanted:
            problem = f"the compiler {self.toolchain} makes code for {made or 'another system'}"
            raise ToolError(f"{problem}, but the target needs Linux on {wanted}")
        return name

    def link(self, *arguments: str) -> bytes:
        # Arm systems have pages of up to 64 KiB.
        pages = ["-Wl,-z,max-page-size=65536"] if self.toolchain.arch == "aarch64" else []
        # zig's own support code comes with a megabyte of debugging data.
        strip = ["-s"] if self.toolchain.is_zig else []
        self.cc(*arguments, "-Wl,-z,noexecstack", *pages, *strip, "-o", "linked")
        return self.read("linked")

    def archive(self, *objects: str) -> bytes:
        self._run(*self._archiver(), "rcsD", "archive.a", *objects)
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


def find_toolchain(arch: Architecture, cc: Compiler = None) -> Toolchain:
    """The compiler that `cc` names: a path, a command line or "zig". By default, the first one found."""
    if cc is not None and cc != "zig":
        return _named(arch, os.fspath(cc))
    native = ("cc", "gcc", "clang") if arch == host_architecture() else ()
    for name in () if cc else (*native, f"{GNU_TRIPLES[arch]}-gcc"):
        if found := shutil.which(name):
            return Toolchain(arch, (found,))
    if (package := importlib.util.find_spec("ziglang")) and package.origin:
        zig = str(Path(package.origin).with_name("zig"))
        baseline = ["-mcpu=generic+v7a+vfp3d16"] if arch == "armv7" else []
        return Toolchain(arch, (zig, "cc", "-target", f"{GNU_TRIPLES[arch]}.{OLDEST_GLIBC}", *baseline), is_zig=True)
    raise ToolError(f"found no {'ziglang' if cc else 'C compiler'} for {arch}: {how_to_install(arch)}")


def how_to_install(arch: Architecture) -> str:
    package = "gcc" if arch == host_architecture() else f"gcc-{GNU_TRIPLES[arch].replace('_', '-')}"
    return f"run `apt install {package}` or `pip install ziglang`, or name a compiler with --cc"


def _named(arch: Architecture, cc: str) -> Toolchain:
    try:
        program, *flags = [cc] if shutil.which(cc) else shlex.split(cc)
    except ValueError:
        raise InputError(f"cc is {cc!r}, but must be a compiler's path or command line, or 'zig'") from None
    if not (found := shutil.which(program)):
        raise ToolError(f"cc is {cc!r}, but there is no program {program!r}; check its path")
    return Toolchain(arch, (str(Path(found).absolute()), *flags))
