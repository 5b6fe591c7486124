import os
import subprocess
import sys

import pytest

import tvmops
from tvmops.library import loadable as library
from tvmops.targets import get_target
from tvmops.toolchain.cache import cached, prune, source_digest

OP = tvmops.Conv2d((1, 6, 6, 8), out_channels=16, kernel=1)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TVMOPS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: b"X" + data[1:]])
def test_a_damaged_entry_is_made_again(cache, damage):
    path = cached("entry", (1,), lambda: b"first")
    assert cached("entry", (1,), lambda: b"second").read_bytes().startswith(b"first")
    path.write_bytes(damage(path.read_bytes()))
    assert cached("entry", (1,), lambda: b"third").read_bytes().startswith(b"third")
    assert list(cache.iterdir()) == [path]


def test_an_unwritable_cache_says_what_to_do(cache):
    cache.write_text("a file")
    with pytest.raises(tvmops.ToolError, match="TVMOPS_CACHE_DIR"):
        cached("entry", (), lambda: b"")


def test_the_key_covers_all_that_shapes_the_code(cache, monkeypatch):
    monkeypatch.setattr(library, "compile_plans", lambda *_: [None])
    monkeypatch.setattr(library, "link_plan", lambda *_: b"")
    first, second = tvmops.configs(OP)[:2]
    lesser = {"x86_64": "penryn", "aarch64": "armv8-a", "armv7": "armv7-a"}[get_target().arch]
    base = {"op": OP, "target": "native", "config": first}
    changes = [{}, {"op": OP.replace(activation="relu")}, {"target": lesser}, {"config": second}]
    paths = {library.build_library(**base | change) for change in [*changes, {"resizable": True}, {"cc": "cc -g"}]}
    assert library.build_library(**base) in paths
    monkeypatch.setattr("tvmops.library.identity.source_digest", lambda *_: "edited")
    assert len(paths | {library.build_library(**base)}) == 7


def test_the_digest_follows_the_source(tmp_path):
    for folder, text in (("a", "x = 1"), ("b", "x = 2")):
        (tmp_path / folder / "deep").mkdir(parents=True)
        (tmp_path / folder / "deep/module.py").write_text(text)
    assert source_digest(tmp_path / "a") != source_digest(tmp_path / "b")


def test_a_cached_kernel_needs_no_tvm():
    script = f"""if True:
        import sys, numpy as np
        from tvmops import Conv2d, build
        y = build({OP!r}, np.ones({OP.weight_shape}, "float32"))(np.ones({OP.input_shape}, "float32"))
        print(y.min(), y.max(), "tvm" in sys.modules)
    """
    exec(script, {})
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "8.0 8.0 False\n"


def test_the_entries_used_longest_ago_go_first_and_no_other_file(cache):
    paths = [cached("entry", (number,), lambda: bytes(1000)) for number in range(4)]
    (own := cache / "notes.txt").write_bytes(bytes(9000))
    for age, path in enumerate([*paths[::-1], own]):
        os.utime(path, (0, 1000 - age))
    cached("entry", (0,), bytes)
    prune(cache, 2500)
    assert set(cache.iterdir()) == {paths[0], paths[3], own}
    prune(cache, 0)
    assert set(cache.iterdir()) == {paths[0], own}


def test_a_home_that_cannot_be_written_needs_no_cache(tmp_path):
    (tmp_path / "home").write_text("a file")
    (tmp_path / "tmp").mkdir()
    settings = {"TVMOPS_CACHE_DIR": "", "XDG_CACHE_HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "tmp")}
    script = f"import numpy; from tvmops import *; build({OP!r}, numpy.ones({OP.weight_shape}, 'float32'))"
    subprocess.run([sys.executable, "-c", script], env=os.environ | settings, check=True)
    assert not list((tmp_path / "tmp").iterdir())
