"""The disk cache of compiled libraries and programs."""

import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from tvmops.errors import ToolError

_SEAL_BYTES = hashlib.sha256().digest_size


def cache_directory() -> Path:
    if chosen := os.environ.get("TVMOPS_CACHE_DIR"):
        return Path(chosen).absolute()
    import platformdirs

    return platformdirs.user_cache_path("tvmops")


@functools.cache
def source_digest(*folders: Path) -> str:
    """Changes with any source file under `folders`."""
    digest = hashlib.sha256()
    for folder in folders:
        for path in sorted(path for path in folder.rglob("*.*") if path.suffix in (".py", ".c", ".h", ".jinja")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def cached(name: str, key: tuple[object, ...], make: Callable[[], bytes]) -> Path:
    """The executable file that `make` returns for `key`, made now if it is missing or damaged.

    An entry ends with a hash of the rest, which loaders ignore. Being one file, it appears whole or not at all.
    """
    path = cache_directory() / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:40]}-{name}"
    if _is_intact(path):
        return path
    content = make()
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, name)
            draft.write_bytes(content + hashlib.sha256(content).digest())
            draft.chmod(0o755)
            draft.replace(path)
    except OSError as error:
        problem = f"cannot write to the cache {str(path.parent)!r}: {error.strerror}"
        raise ToolError(f"{problem}. Set TVMOPS_CACHE_DIR to another folder") from None
    return path


def _is_intact(path: Path) -> bool:
    try:
        content = path.read_bytes()
    except OSError:
        return False
    return hashlib.sha256(content[:-_SEAL_BYTES]).digest() == content[-_SEAL_BYTES:] and os.access(path, os.X_OK)
