"""Runs the manual's examples, each page in a folder of its own, and follows its links."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tvmops.frontends.onnx import nodes as onnx_nodes
from tvmops.frontends.tflite import nodes as tflite_nodes
from tvmops.frontends.tflite import spectra

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), ROOT / "benchmarks" / "README.md"]
# Installations, as of an emulated Debian; servers on a real network; and the long runs that have tests of their own.
NOT_RUN = re.compile(r"^(make|pip|sudo) |rpc|soak|arm_estimates|gpu_hardware|MODEL\.\.\.")
# What stands in for a board, a GPU, a large workload and a long wait.
STAND_INS = {
    r"ssh://pi@board": "ssh://board",
    r"scp build/demo .*": "qemu-aarch64 -cpu max build/demo",
    r"cuda:sm_90": "opencl:cpu",
    r"--cpus \S+": f"--cpus {min(os.sched_getaffinity(0))}",
    r"mobilenet_v2( \w+)*": "examples/demo.toml",
    r"--budget \d+m": "--budget 10s",
    r"--sample \d+": "",
    r"validate (?=--(suite|target))": "validate --suite precommit --sample 3 ",
    r"--bundle (\S+)": r"--bundle \1 --candidates 2",
}


def blocks(page, language):
    """Also those inside a list."""
    found = re.findall(rf"^( *)```{language}\n(.*?)^\1```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [textwrap.dedent(block) for _, block in found]


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines())
    script = "\n".join(line for line in lines if not NOT_RUN.search(line))
    for pattern, stand_in in STAND_INS.items():
        script = re.sub(pattern, stand_in, script)
    return script


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python") or commands(page)], ids=name_of)
def test_examples_run(page, tmp_path, request):
    script = commands(page)
    if "ssh://" in script:
        request.getfixturevalue("board")()
    if "opencl" in script:
        request.getfixturevalue("opencl")
    for folder in "examples", "benchmarks":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for command in ["bash", "-exc", script], [sys.executable, "-c", "\n".join(blocks(page, "python"))]:
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
        assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", prose):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_manual_lists_the_readers_operators():
    rows = re.findall(
        r"^\| (?:ONNX, opset .*?|TFLite) \| (.*) \|$", (ROOT / "docs/models.md").read_text(), re.MULTILINE
    )
    assert rows == [
        ", ".join(sorted(table)) for table in (onnx_nodes.HANDLERS, tflite_nodes.HANDLERS | spectra.HANDLERS)
    ]
