"""Keeps each large array once in a bundle, however many graphs and libraries hold it."""

import hashlib
import io
import pickle
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

# Smaller ones stay where they are.
_LEAST_BYTES = 1024


def _digest(array: np.ndarray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()[:32]


class BlobWriter:
    """`files` has the arrays of all that was `pickled`, by their names in the bundle."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self._sources: dict[str, tuple[str, bool]] = {}  # by digest: a file, and whether it is to be rounded to float16

    def pickled(self, value: object) -> bytes:
        """A float16 array takes no room after the float32 one that it was rounded from."""
        stream, keep = io.BytesIO(), self._keep

        class Pickler(pickle.Pickler):
            def persistent_id(self, part: object) -> object:
                return keep(part) if isinstance(part, np.ndarray) and part.nbytes >= _LEAST_BYTES else None

        Pickler(stream).dump(value)
        return stream.getvalue()

    def _keep(self, array: np.ndarray) -> tuple[object, ...]:
        if (digest := _digest(array)) not in self._sources:
            self.files[name := f"blobs/{digest}"] = array.tobytes()
            self._sources[digest] = name, False
            if array.dtype == "float32":
                self._sources.setdefault(_digest(_rounded(array)), (name, True))
        return *self._sources[digest], array.dtype.name, array.shape


def _rounded(array: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return array.astype("float16")


def unpickled(folder: Path, name: str) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: Any) -> np.ndarray:
            file, is_rounded, dtype, shape = key
            stored = np.fromfile(folder / file, "float32" if is_rounded else "uint8")
            return (_rounded(stored) if is_rounded else stored).view(dtype).reshape(shape)

    with (folder / name).open("rb") as stream:
        return Unpickler(stream).load()


def cut_around(content: bytes, parts: Iterable[bytes]) -> list[np.ndarray]:
    """Pieces that join to `content`. Each of `parts` that it holds is a piece of its own."""
    spans = sorted((content.find(part), len(part)) for part in parts if len(part) >= _LEAST_BYTES)
    cuts = [0]
    for start, length in spans:
        if start >= cuts[-1]:
            cuts += [start, start + length]
    return np.split(np.frombuffer(content, "uint8"), cuts[1:])
