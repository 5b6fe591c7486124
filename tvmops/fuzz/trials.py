"""Tries one random graph, and shrinks one that fails."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tvmops.bench.agreement import agreement, runtime_tensors
from tvmops.bench.rivals.runtimes import READERS, RUNTIMES
from tvmops.errors import Error
from tvmops.frontends.model import load_model
from tvmops.fuzz import onnx_files, tflite_files
from tvmops.fuzz.recipes import Recipe
from tvmops.testing.networks import random_inputs, tapped_on
from tvmops.testing.rig import Rig

_THREADS = (1, 2, 3)


class Verdict(NamedTuple):
    """With neither, the graph passed."""

    failure: str = ""
    declined: str = ""  # why the runtime has no answer to compare with


def write(recipe: Recipe, folder: Path, name: str) -> Path:
    path = folder / f"{name}.{recipe.form.format}"
    {"onnx": onnx_files, "tflite": tflite_files}[recipe.form.format].write(recipe, path)
    return path


def trial(recipe: Recipe, target: str = "native", device: str | None = None, cc: str | None = None) -> Verdict:
    """Compiles the graph and runs it between guard pages. Every drawn graph is one that tvmops must support."""
    with tempfile.TemporaryDirectory(prefix="tvmops-") as folder:
        try:
            path = write(recipe, Path(folder), "graph")
        except Exception as error:  # of the runtime or its quantizer, which have many kinds
            return Verdict(declined=f"{type(error).__name__}: {error}")
        try:
            model = load_model(path)
            model.check_supported()
        except Error as error:
            return Verdict(str(error))
        inputs = random_inputs(model)
        try:
            runtime = RUNTIMES[READERS[model.format][0]]
            theirs = runtime_tensors(model, lambda keys: runtime(path, 1, inputs, keys).results())
        except Exception as error:
            return Verdict(declined=f"{type(error).__name__}: {error}")
        threads = _THREADS[len(recipe.steps) % len(_THREADS)]
        with Rig(target, device, None, None, None, cc) as rig:
            try:
                with tapped_on(rig, model, threads, None) as network:
                    failures = agreement(model, network, inputs, theirs).failures
            except Error as error:
                return Verdict(str(error))
        return Verdict(str(failures[0]) if failures else "")


def shrunk(recipe: Recipe, failure: str, run: Callable[[Recipe], Verdict]) -> tuple[Recipe, str]:
    """A graph that fails too, from which no one operator or output can be taken; and how it fails."""
    for smaller in recipe.smaller():
        if found := run(smaller).failure:
            return shrunk(smaller, found, run)
    return recipe, failure
