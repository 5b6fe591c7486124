"""The disk cache of compiled nodes, libraries and programs."""

import atexit
import contextlib
import functools
import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from tvmops.errors import ToolError

_SEAL_BYTES = hashlib.sha256().digest_size
# Ours, and the OpenCL programs that the C runtime keeps here.
_ENTRY = re.compile(r"[0-9a-f]{40}-.+|tvmops-[0-9a-f]{16}\.bin")
_SOURCES = (".py", ".c", ".h", ".jinja", ".toml")
LIMIT_BYTES = 1 << 30
# An entry that was used so recently may be about to be loaded.
_IN_USE_SECONDS = 300
# Listing the cache takes long beside writing a small entry.
_BYTES_BETWEEN_PRUNINGS = 16 << 20
_bytes_to_next_pruning = 0


def cache_directory() -> Path:
    if chosen := os.environ.get("TVMOPS_CACHE_DIR"):
        return Path(chosen).absolute()
    import platformdirs

    return _usable(platformdirs.user_cache_path("tvmops"))


@functools.cache
def _usable(folder: Path) -> Path:
    """Under a read-only home, a folder that ends with the process takes the cache's place."""
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        tempfile.TemporaryFile(dir=folder).close()
        return folder
    temporary, owner = tempfile.mkdtemp(prefix="tvmops-cache-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(temporary, ignore_errors=True) if os.getpid() == owner else None)
    return Path(temporary)


@functools.cache
def source_digest(*folders: Path) -> str:
    """Changes with any source file under `folders`."""
    digest = hashlib.sha256()
    for folder in folders:
        for path in sorted(path for path in folder.rglob("*.*") if path.suffix in _SOURCES):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def cached(name: str, key: tuple[object, ...], make: Callable[[], bytes]) -> Path:
    """The executable file that `make` returns for `key`, made now if it is missing or damaged."""
    entry = Entry(name, key)
    if entry.read() is None:
        entry.write(make())
    return entry.path


class Entry:
    """A file that ends with a hash of the rest, which loaders ignore. It appears whole or not at all."""

    def __init__(self, name: str, key: tuple[object, ...]) -> None:
        self.digest = hashlib.sha256(repr(key).encode()).hexdigest()[:40]
        self.path = cache_directory() / f"{self.digest}-{name}"

    def read(self) -> bytes | None:
        """None if it is missing or damaged."""
        try:
            sealed = self.path.read_bytes()
        except OSError:
            return None
        content, seal = sealed[:-_SEAL_BYTES], sealed[-_SEAL_BYTES:]
        if hashlib.sha256(content).digest() != seal or not os.access(self.path, os.X_OK):
            return None
        with contextlib.suppress(OSError):
            os.utime(self.path)
        return content

    def write(self, content: bytes) -> None:
        folder = self.path.parent
        try:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            with tempfile.TemporaryDirectory(dir=folder) as drafts:
                draft = Path(drafts, "entry")
                draft.write_bytes(content + hashlib.sha256(content).digest())
                draft.chmod(0o755)
                draft.replace(self.path)
        except OSError as error:
            problem = f"cannot write to the cache {str(folder)!r}: {error.strerror}"
            raise ToolError(f"{problem}. Set TVMOPS_CACHE_DIR to another folder") from None
        global _bytes_to_next_pruning
        _bytes_to_next_pruning -= len(content)
        if _bytes_to_next_pruning <= 0:
            _bytes_to_next_pruning = _BYTES_BETWEEN_PRUNINGS
            prune(folder, LIMIT_BYTES)


def prune(folder: Path, limit: int) -> None:
    """Deletes the entries that were used longest ago, until the rest take `limit` bytes. Other files stay."""
    entries = []
    for path in folder.iterdir():
        with contextlib.suppress(OSError):  # Another process may be pruning too.
            if _ENTRY.fullmatch(path.name):
                entries.append(((facts := path.stat()).st_mtime, facts.st_size, path))
    excess = sum(size for _, size, _ in entries) - limit
    for used, size, path in sorted(entries):
        if excess <= 0 or used > time.time() - _IN_USE_SECONDS:
            return
        with contextlib.suppress(OSError):
            path.unlink()
        excess -= size
