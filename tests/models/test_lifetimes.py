"""What is kept between commands, what survives a copy, and what a signal leaves behind."""

import copy
import os
import pickle
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import tvmops
from tvmops.cli import main


@pytest.mark.slow
def test_each_node_is_compiled_once_and_two_exports_still_link_together(make, monkeypatch, tmp_path):
    path = str(make.classifier())
    assert main(["validate", path]) == 0
    monkeypatch.setattr("tvmops.library.compiler._compile_node", None)
    for name in ("first", "second"):
        assert main(["export", path, "-o", str(tmp_path), "--name", name]) == 0
    body = "first *a; second *b; return first_create(&a, 1) || second_create(&b, 1);"
    (tmp_path / "both.c").write_text(f'#include "first.h"\n#include "second.h"\nint main(void) {{ {body} }}')
    subprocess.run(["cc", "both.c", "libfirst.a", "libsecond.a", "-pthread"], cwd=tmp_path, check=True)
    subprocess.run(tmp_path / "a.out", check=True)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"])
def test_kernels_and_networks_can_be_copied(make, duplicate):
    op, x = tvmops.Conv2d((1, 3, 12, 12), out_channels=8, kernel=3, layout="NCHW"), make.weights(1, 3, 12, 12)
    for original in (
        tvmops.build(op, make.weights(*op.weight_shape)),
        tvmops.build(tvmops.load_model(make.classifier())),
    ):
        twin = duplicate(original)
        assert twin.configs == original.configs
        np.testing.assert_array_equal(twin(x), original(x))


@pytest.mark.slow
def test_sigterm_leaves_no_temporary_files(make, tmp_path):
    (scratch := tmp_path / "tmp").mkdir()
    settings = os.environ | {"TMPDIR": str(scratch), "TVMOPS_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, "-m", "tvmops", "export", make.classifier(), "-o", tmp_path / "dist"]
    with subprocess.Popen(command, env=settings) as process:
        while not list(tmp_path.glob("cache/*-node")) and process.poll() is None:
            time.sleep(0.02)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert not [*scratch.iterdir(), *(tmp_path / "dist").iterdir()]
