"""Runs a program under the sampler, and prices what it executed."""

import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from os import cpu_count
from pathlib import Path
from typing import NamedTuple

from simulation.cores import CORES
from tvmops.library.compiler import compile_plans
from tvmops.library.loadable import link_plan
from tvmops.library.source import C_SOURCES
from tvmops.targets import get_target
from tvmops.toolchain.compilers import find_toolchain

HERE = Path(__file__).parent
# llvm-mca charges each call 100 cycles.
_CALL = re.compile(r"\s*(\.|(bl|blr|blx|ret|svc)\b)")


class Estimate(NamedTuple):
    instructions: int
    cycles: float


def run(*command, text=None, folder=None):
    done = subprocess.run(list(map(str, command)), input=text, text=True, capture_output=True, cwd=folder, check=False)
    if done.returncode and not done.stdout:
        raise RuntimeError(f"{command[0]} failed: {done.stderr[-2000:]}")
    return done.stdout


def _priced(core, sample, instructions):
    code = "\n".join(" ".join(map(hex, bytes.fromhex(word)[::-1])) for word in sample.split())
    listing = run("llvm-mc-19", "--disassemble", f"-triple={core.triple}", f"-mcpu={core.model}", text=code)
    options = [f"-mtriple={core.triple}", f"-mcpu={core.model}", "-iterations=1", "--all-views=0", "--summary-view"]
    kept = "\n".join(line for line in listing.splitlines() if not _CALL.match(line))
    report = run("llvm-mca-19", *options, "-skip-unsupported-instructions=any", text=kept)
    sampled, cycles = (int(re.search(rf"{name}:\s+(\d+)", report)[1]) for name in ("Instructions", "Total Cycles"))
    return Estimate(int(instructions), int(instructions) * cycles / sampled)


def sampled(name, root, command, windows):
    """An estimate for each piece of work in a guest's command. `root` holds the guest's system."""
    core = CORES[name]
    with tempfile.TemporaryDirectory() as folder:
        run("cc", "-O2", "-shared", "-fPIC", HERE / "sampler.c", "-o", f"{folder}/sampler.so")
        plugin = f"{folder}/sampler.so,out={folder}/sample,windows={windows}"
        run(
            "qemu-aarch64" if core.is_64_bit else "qemu-arm",
            "-cpu",
            core.emulated,
            "-L",
            root,
            "-plugin",
            plugin,
            *command,
        )
        pieces = re.split(r"= (\d+)\n", Path(folder, "sample").read_text())
    with ThreadPoolExecutor(cpu_count()) as pool:
        return list(pool.map(partial(_priced, core), pieces[::2], pieces[1::2]))


def estimate_requests(name, requests, windows):
    """Of graphs with their configs, as `compile_plans` takes them."""
    system = "aarch64-linux-gnu" if CORES[name].is_64_bit else "arm-linux-gnueabihf"
    toolchain = find_toolchain(get_target(name).arch)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(cpu_count()) as pool:
        run(f"{system}-gcc", "-O1", f"-I{C_SOURCES}", HERE / "run_plans.c", "-o", f"{folder}/run")

        def estimate(numbered_plans):
            paths = [Path(folder, f"{number}.so") for number, _ in numbered_plans]
            for path, (_, plan) in zip(paths, numbered_plans, strict=True):
                path.write_bytes(link_plan(plan, toolchain))
            return sampled(name, f"/usr/{system}", [f"{folder}/run", *paths], windows)

        plans = list(enumerate(compile_plans(requests)))
        batches = (plans[first : first + 8] for first in range(0, len(plans), 8))
        return [result for results in pool.map(estimate, batches) for result in results]
