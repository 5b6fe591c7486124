"""LiteRT, whose default path is XNNPACK, in an emulated Debian. Nothing is installed on this machine."""

import hashlib
import json
import sys
import tempfile
from pathlib import Path

from simulation.cores import CORES
from simulation.sampling import HERE, Estimate, run, sampled

_PYTHON = """python3.11-minimal libpython3.11-minimal libpython3.11-stdlib libc6 libgcc-s1 libstdc++6 zlib1g libexpat1
libffi8 libssl3 libbz2-1.0 liblzma5 python3-numpy libblas3 liblapack3 libgfortran5"""
# Debian's name for each architecture, its wheel, and that wheel's platforms.
_WHEELS = {
    "arm64": ("ai-edge-litert", "manylinux_2_27_aarch64", "manylinux_2_28_aarch64"),
    "armhf": ("tflite-runtime", "manylinux_2_34_armv7l"),
}


def _system(folder, architecture):
    """Debian 12's Python and the wheel, unpacked on first use."""
    root, (package, *platforms) = folder / architecture, _WHEELS[architecture]
    if (root / "site").exists():
        return root
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "partial").mkdir()
        apt = [
            "apt-get",
            "-qq",
            f"-oDir::State::Lists={scratch}",
            "-oDir::Cache::pkgcache=",
            "-oDir::Cache::srcpkgcache=",
        ]
        apt += [f"-oAPT::{setting}={architecture}" for setting in ("Architecture", "Architectures")]
        run(*apt, "update")
        run(*apt, "download", *_PYTHON.split(), folder=scratch)
        root.mkdir(parents=True, exist_ok=True)
        for archive in Path(scratch).glob("*.deb"):
            run("dpkg", "-x", archive, root)
    options = ["--no-deps", "--only-binary=:all:", "--python-version=3.11", *(f"--platform={x}" for x in platforms)]
    run(sys.executable, "-m", "pip", "install", "--target", root / "site", *options, package)
    return root


def _describe_core(root, core):
    """XNNPACK reads these files, and qemu looks for them under the root first."""
    fields = {"processor": 0, "CPU implementer": "0x41", "CPU architecture": 8, "CPU variant": "0x1"}
    fields |= {"CPU part": hex(core.part), "CPU revision": 0}
    files = {"proc/cpuinfo": "".join(f"{name}\t: {value}\n" for name, value in fields.items()) + "\n"}
    files |= {f"sys/devices/system/cpu/{name}": "0\n" for name in ("possible", "present")}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def estimate_litert(name, models, folder, windows):
    """Of the contents of .tflite files. `folder` keeps the emulated system, and the estimates made so far."""
    core, kept = CORES[name], folder / "estimates.json"
    known = json.loads(kept.read_text()) if kept.exists() else {}
    keys = [f"{name} {windows} {hashlib.sha256(model).hexdigest()}" for model in models]
    if missing := {key: model for key, model in zip(keys, models, strict=True) if key not in known}:
        _describe_core(root := _system(folder, "arm64" if core.is_64_bit else "armhf"), core)
        libraries = ":".join(str(path) for pattern in ("blas", "lapack") for path in root.glob(f"usr/lib/*/{pattern}"))
        settings = ["-E", f"PYTHONPATH={root}/site", "-E", f"LD_LIBRARY_PATH={libraries}"]
        with tempfile.TemporaryDirectory() as scratch:
            paths = [Path(scratch, f"{number}.tflite") for number in range(len(missing))]
            for path, model in zip(paths, missing.values(), strict=True):
                path.write_bytes(model)
            command = [*settings, root / "usr/bin/python3.11", HERE / "run_litert.py", *paths]
            known |= zip(missing, sampled(name, root, command, windows), strict=True)
        kept.write_text(json.dumps(known))
    return [Estimate(*known[key]) for key in keys]
