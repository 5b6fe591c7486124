"""Compiles kernels, and zips them with a runner and with tvmops's own Python files."""

import os
import pickle
import tempfile
import uuid
import zipfile
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from importlib import import_module
from pathlib import Path
from typing import Self

import numpy as np

import tvmops
from tvmops import records, schedules, tuning_logs
from tvmops.bench.agreement import reading_agreement, runtime_results
from tvmops.bench.bundles.blobs import BlobWriter, cut_around
from tvmops.bench.bundles.networks import BundledNetwork, Sample
from tvmops.bench.bundles.plan import (
    PLAN_FILE,
    RUNNER_FILE,
    Check,
    Contents,
    GpuModelTiming,
    Kernels,
    ModelTiming,
    NetworkCheck,
    Timing,
)
from tvmops.bench.models import contest_for, footprint_of
from tvmops.bench.rivals import select
from tvmops.bench.rivals.process import RivalProcess
from tvmops.bench.rivals.runtimes import READERS, TITLES, ncnn_files
from tvmops.errors import CheckError, InputError
from tvmops.frontends.model import Model
from tvmops.graph.layer import Layer
from tvmops.graph.nodes import Graph
from tvmops.library.compiler import compile_plans, model_request
from tvmops.library.loadable import library_for, link_plan, submit_library
from tvmops.library.status import thread_count
from tvmops.ops.fields import integer
from tvmops.records.log import LogPath, readable_logs
from tvmops.runtime.devices.runner import runner_program
from tvmops.schedules import Config
from tvmops.targets import Target, api_of, get_target
from tvmops.testing.case import Case
from tvmops.testing.cases import trial_cases
from tvmops.testing.image_case import ImageCase
from tvmops.testing.networks import taps_of_runs, with_taps
from tvmops.testing.rig import Planner
from tvmops.testing.testers import Tester
from tvmops.toolchain.compilers import find_toolchain
from tvmops.toolchain.workers import CompilePool
from tvmops.tuning.cost_model import CostModel, history_samples
from tvmops.tuning.profiling import launch_counts
from tvmops.tuning.search import Search

_MAIN = """\
import pathlib, sys, tempfile, zipfile

with tempfile.TemporaryDirectory(prefix="tvmops-", dir=".") as name:
    folder = pathlib.Path(name).resolve()
    zipfile.ZipFile(sys.path[0]).extractall(folder)
    sys.path[0] = str(folder)
    from tvmops.bench.bundles.run import main

    sys.exit(main(folder))
"""


class BundleWriter:
    """A context manager. `target` must name the other machine's hardware, and `threads` defaults to 1."""

    def __init__(
        self, target: str | Target, threads: int | None = None, log: LogPath | None = None, cc: str | None = None
    ) -> None:
        self.target = get_target(target)
        self._threads = self.target.threads(thread_count(1 if threads is None else threads))
        self._log, self._cc, self._pool = log, cc, CompilePool()
        self._plan = Contents(self.target, self._threads, [], [], uuid.uuid4().hex)
        self._libraries: dict[str, Future[Path]] = {}
        self._files: dict[str, bytes] = {}
        self._blobs = BlobWriter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()

    def validate(self, testers: Iterable[Tester]) -> None:
        planner = Planner(self.target, self._threads, None, self._log, None, resizes=False)
        for tester in testers:
            if tester.weights is not None or tester.bias is not None:
                raise InputError(f"a bundle draws its own weights, but {tester} has some")
            kernels = [self._compile(job.cases, [job.config]) for job in planner.jobs(tester)]
            self._plan.checks.append(Check(str(tester), kernels))

    def tune(self, layers: Sequence[Layer], candidates: int) -> None:
        """Each layer gets its default, the best guess of each algorithm, and what the logs' cost model picks."""
        integer(1, 1000)("candidates", candidates)
        forms = {layer.op.tuning_form(): layer for layer in layers}
        history = [record for log in readable_logs(self._log) for record in log.records()]
        model = CostModel(history_samples(history, self.target, forms))
        for form, layer in forms.items():
            search = Search(form, self.target, self._threads)
            guesses = {config.algorithm: config for config in reversed(search.configs)}
            configs = dict.fromkeys([search.default, *guesses.values(), *search.pick(model, candidates)])
            self._plan.timings.append(Timing(layer, self._compile(trial_cases(form), list(configs)[:candidates])))

    def bench(self, layers: Sequence[Layer], device_model: str | None = None) -> None:
        for layer in layers:
            config, source = records.choose(layer.op, self.target, self._threads, self._log, device_model)
            self._plan.timings.append(Timing(layer, self._compile([ImageCase(layer.op)], [config]), source))

    def validate_model(
        self, model: Model, samples: Iterable[int | Sequence[np.ndarray]] = (0,), name: str | None = None
    ) -> None:
        """Each sample is the model's inputs, or a seed. How the model was read is checked here, against its runtime."""
        (runtime,), checked = select(READERS[model.format][:1]), []
        with RivalProcess(runtime) as process:
            for sample in map(Sample, samples):
                inputs = sample.arrays(model)
                layers, expected = reading_agreement(model, inputs, runtime_results(process, model, inputs))
                for layer in filter(lambda layer: layer.beyond, layers):
                    raise CheckError(f"the model disagrees with {TITLES[runtime]}: {layer}")
                checked.append(sample._replace(expected=expected))
        self._plan.checks.append(NetworkCheck(name or model.path.name, self._add_network(model, checked, None)))

    def _add_network(self, model: Model, samples: Sequence[Sample], device_model: str | None) -> str:
        """Returns the name of its file."""
        (plan,) = compile_plans([model_request(model, self.target, self._threads, self._log, device_model)])
        toolchain = find_toolchain(self.target.arch, self._cc)
        embedded = {*plan.data, *(launch.code for launch in plan.variants[0].launches)}
        libraries = {
            taps: cut_around(link_plan(with_taps(plan, taps), toolchain), embedded)
            for taps in dict.fromkeys([(), *taps_of_runs(model, model.unfused)])
        }
        unfused, graph = (Graph(x.inputs, x.outputs, x.nodes, places=x.places) for x in (model.unfused, model))
        algorithms = [node.config.algorithm for node in plan.nodes]
        network = BundledNetwork(unfused, graph, libraries, samples, algorithms, launch_counts(plan))
        self._files[file := f"networks/{len(self._files)}.pickle"] = self._blobs.pickled(network)
        return file

    def bench_model(self, model: Model, name: str | None = None, device_model: str | None = None) -> None:
        """A CPU's code is checked here or under qemu, as an export's is. A GPU's is checked before it is timed."""
        name, where = name or model.path.name, (self.target, self._threads, self._log)
        footprint = footprint_of(model, *where, self._cc, device_model, check=not self.target.api)
        if self.target.api:
            file = self._add_network(model, [Sample(0)], device_model)
            return self._plan.timings.append(GpuModelTiming(name, file, footprint))
        folder, request = f"models/{len(self._plan.timings)}", model_request(model, *where, device_model)
        library, file = f"{folder}/network.so", f"{folder}/model.{model.format}"
        self._files[library] = library_for(request, self._cc).read_bytes()
        with model.as_file() as path:
            # With its external data inside.
            self._files[file] = (
                import_module("onnx").load(path).SerializeToString() if model.format == "onnx" else path.read_bytes()
            )
            for source, copy in zip(ncnn_files(path), ncnn_files(Path(file)), strict=True):
                self._files |= {str(copy): source.read_bytes()} if source.is_file() else {}
        ports, contest = (list(model.inputs), list(model.outputs)), contest_for(model, self._threads)
        self._plan.timings.append(ModelTiming(name, library, file, ports, footprint, contest))

    def _compile(self, given: Sequence[Case], configs: Sequence[Config]) -> Kernels:
        cases = [case for case in given if isinstance(case, ImageCase)]
        if not cases:
            raise InputError(f"a bundle draws its own data, which it cannot do for a {type(given[0].op).__name__}")
        op, names = cases[0].op, {}
        for config in configs:
            names[config] = name = f"kernels/{len(self._libraries)}.so"
            self._libraries[name] = submit_library(self._pool, op, self.target, config, cc=self._cc)
        return Kernels(op, names, [(case.seed, case.fill, case.bias is not None) for case in cases])

    def write(self, path: str | os.PathLike[str]) -> Path:
        """Waits for the compilers. The file appears whole or not at all."""
        path = Path(path)
        try:
            with tempfile.TemporaryDirectory(prefix=".tvmops-", dir=path.parent) as drafts:
                with zipfile.ZipFile(draft := Path(drafts, "bundle"), "w", zipfile.ZIP_DEFLATED) as archive:
                    self._fill(archive)
                return draft.replace(path)
        except OSError as error:
            raise InputError(f"cannot write the bundle {str(path)!r}: {error.strerror}") from None

    def _fill(self, archive: zipfile.ZipFile) -> None:
        def add(name: str, source: Path) -> None:
            archive.writestr(name, source.read_bytes())

        archive.writestr("__main__.py", _MAIN)
        archive.writestr(PLAN_FILE, pickle.dumps(self._plan))
        add(RUNNER_FILE, runner_program(self.target.arch, self._cc, api_of(self.target)))
        for package in (tvmops, schedules, tuning_logs):
            folder = Path(package.__path__[0])
            for source in (*folder.rglob("*.py"), *folder.rglob("costs/*.toml")):
                name = f"{package.__name__.replace('.', '/')}/{source.relative_to(folder)}"
                if name not in archive.NameToInfo:
                    add(name, source)
        for name, library in self._libraries.items():
            add(name, library.result())
        for name, content in (self._files | self._blobs.files).items():
            archive.writestr(name, content)
