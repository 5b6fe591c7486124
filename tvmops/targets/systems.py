"""The operating systems that libraries are built for."""

from dataclasses import dataclass

from tvmops.targets.cpu import Architecture


@dataclass(frozen=True)
class System:
    """Its part of the C runtime is `library/c/systems/NAME.c`."""

    name: str
    # With all four parts. TVM does not normalize a triple, so LLVM would miss the system's conventions.
    triples: tuple[tuple[Architecture, str], ...]
    shared_library: str  # a pattern for the file's name

    def triple(self, arch: Architecture) -> str:
        return dict(self.triples)[arch]


LINUX = System(
    "linux",
    (
        ("x86_64", "x86_64-unknown-linux-gnu"),
        ("aarch64", "aarch64-unknown-linux-gnu"),
        ("armv7", "armv7l-unknown-linux-gnueabihf"),
    ),
    "lib{}.so",
)
