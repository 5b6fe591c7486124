import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tvmops
from tvmops import InputError, reference
from tvmops.library.source import C_SOURCES
from tvmops.targets.host import elf_architecture
from tvmops.testing.image_case import ImageCase

CONV = tvmops.Conv2d((1, 6, 7, 4), out_channels=8, kernel=3, activation="relu")
OPS = {"conv": CONV, "pool": tvmops.GlobalAvgPool(CONV.output_shape)}


def run_client(folder, target, driver, flags):
    tvmops.export(OPS, folder, name="net", target=target)
    needed = re.findall(
        r"NEEDED.*\[(.*)\]", subprocess.check_output(["readelf", "-d", folder / "libnet.so"], text=True)
    )
    assert {name for name in needed if not name.startswith(("libc.", "libpthread.", "ld-"))} == {driver}
    case = ImageCase(CONV, has_bias=False)
    middle = reference.compute(CONV, CONV.input.view(case.input), case.weights)
    for compiler, library in (("cc", "libnet.so"), ("c++", "libnet.a")):
        command = [compiler, "-Wall", "-Werror", Path(__file__).with_name("client.c"), "-I.", library, *flags]
        subprocess.run([*command, f"-Wl,-rpath,{folder}", "-o", "client"], cwd=folder, check=True)
        output = subprocess.check_output([folder / "client"], input=case.weights.tobytes() + case.input.tobytes())
        np.testing.assert_allclose(np.frombuffer(output, "float32"), middle.mean((0, 1, 2)), rtol=1e-4, atol=1e-6)


def test_a_c_program_runs_an_opencl_export(opencl, tmp_path):
    run_client(tmp_path, "opencl", "libOpenCL.so.1", ["-lOpenCL"])


def test_a_c_program_runs_a_cuda_export(mock_cuda, mock_driver, cuda_headers, tmp_path):
    run_client(tmp_path, "cuda", "libcuda.so.1", ["-DCUDA", f"-I{cuda_headers}", mock_driver])


def test_our_declarations_agree_with_the_vendors(cuda_headers):
    """C rejects a function that is declared differently twice, and -Werror a macro."""
    for vendor, ours in (("CL/cl.h", "opencl_api.h"), ("cuda.h", "cuda_api.h")):
        flags = ["-fsyntax-only", "-Werror", "-DCL_TARGET_OPENCL_VERSION=120", f"-I{cuda_headers}"]
        subprocess.run(["cc", *flags, "-include", vendor, "-xc", C_SOURCES / "gpu" / ours], check=True)


@pytest.mark.filterwarnings("ignore::tvmops.CheckWarning")
def test_a_board_needs_no_sdk_here(tmp_path):
    case = ImageCase(CONV)
    tvmops.export(CONV, tmp_path, name="net", target="opencl:mali", weights=case.weights, bias=case.bias)
    assert elf_architecture((tmp_path / "libnet.so").read_bytes()) == "aarch64"
    assert "int net_create(net **handle, struct _cl_command_queue *queue);" in (tmp_path / "net.h").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resizable": True}, "resizable"),
        ({"format": "tvm"}, "format"),
        ({"target": "opencl:mali,cortex-a76"}, "single"),
    ],
)
def test_what_only_cpus_have_is_refused(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        tvmops.export(CONV, tmp_path, **{"target": "opencl:gpu"} | options)
    assert not list(tmp_path.iterdir())
