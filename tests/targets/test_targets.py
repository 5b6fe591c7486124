import os
import subprocess
import sys

import pytest

from tvmops import DeviceError, InputError
from tvmops.targets import PRESETS, get_target, host_model, usable_cores
from tvmops.targets.detect import detect
from tvmops.targets.host import cgroup_quotas, host_machine

SSE = "sse4_1 sse4_2"
AVX2 = f"{SSE} avx avx2 fma f16c bmi1 bmi2"
AVX512 = f"{AVX2} avx512f avx512bw avx512dq avx512vl"
DOT = "fp asimd asimdhp asimddp"


def x86(vendor, family, model, flags):
    fields = {"vendor_id": vendor, "cpu family": family, "model": model, "model name": "Some  CPU", "flags": flags}
    return "processor\t: 0\n" + "".join(f"{name}\t: {value}\n" for name, value in fields.items())


def arm(parts, features, implementer="0x41"):
    core = "processor\t: {}\nFeatures\t: {}\nCPU implementer\t: {}\nCPU part\t: {}\n\n"
    return "".join(core.format(index, features, implementer, part) for index, part in enumerate(parts))


@pytest.mark.parametrize(
    ("arch", "cpuinfo", "expected"),
    [
        ("x86_64", x86("AuthenticAMD", 25, 1, AVX2), "znver3"),
        ("x86_64", x86("AuthenticAMD", 25, 17, f"{AVX512} avx512_vnni"), "znver4"),
        ("x86_64", x86("AuthenticAMD", 23, 49, AVX2), "znver2"),
        ("x86_64", x86("AuthenticAMD", 23, 1, AVX2), "x86-64-v3"),
        ("x86_64", x86("GenuineIntel", 6, 85, AVX512), "skylake-avx512"),
        ("x86_64", x86("GenuineIntel", 6, 85, f"{AVX512} avx512_vnni"), "cascadelake"),
        ("x86_64", x86("GenuineIntel", 6, 151, f"{AVX2} avx_vnni"), "alderlake"),
        pytest.param("x86_64", x86("GenuineIntel", 6, 143, AVX2), "x86-64-v3", id="hidden by a hypervisor"),
        ("x86_64", x86("Other", 9, 9, AVX512), "x86-64-v4"),
        ("x86_64", x86("Other", 9, 9, f"{SSE} avx"), "x86-64-v2"),
        ("aarch64", arm(["0xd08"], "fp asimd"), "cortex-a72"),
        ("armv7", arm(["0xd08"], "half vfp neon vfpv4"), "cortex-a72:armv7"),
        ("armv7", arm(["0xd0b"], DOT), "cortex-a76:armv7"),
        ("armv7", arm(["0xc07"], "neon vfpv4"), "cortex-a7"),
        ("armv7", arm(["0xc09"], "neon"), "armv7-a"),
        ("aarch64", arm(["0xd4f"], f"{DOT} i8mm"), "neoverse-v2"),
        ("aarch64", arm(["0xd08"], DOT, implementer="0x61"), "armv8.2-a"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_detection(arch, cpuinfo, expected):
    assert detect(arch, cpuinfo, [0]).target is PRESETS[expected]


def test_big_and_little_cores_follow_the_cpus_in_use():
    cpuinfo = arm(["0xd05", "0xd05", "0xd0b", "0xd0b"], DOT) + "Model\t: Some Board\n"
    little, big, both = (detect("aarch64", cpuinfo, cpus) for cpus in ([0, 1], [2, 3], range(4)))
    assert [machine.target.name for machine in (little, big, both)] == ["cortex-a55", "cortex-a76", "cortex-a76"]
    assert len({little.model, big.model, both.model}) == 3
    assert big.model == "Some Board (cortex-a76)"


def test_generations_under_one_name_are_different_models():
    models = {detect("x86_64", x86("AuthenticAMD", *kind, AVX2), [0]).model for kind in ((23, 49), (25, 1), (25, 17))}
    assert len(models) == 3


def test_a_cpu_without_vectors_is_refused():
    with pytest.raises(DeviceError, match="NEON"):
        detect("armv7", arm(["0xb76"], "half vfp"), [0])


def test_names():
    assert get_target("Raspberry-Pi-5") is PRESETS["cortex-a76"]
    assert get_target("raspberry-pi-4:armv7").arch == "armv7"
    assert get_target(PRESETS["haswell"]) is PRESETS["haswell"]
    with pytest.raises(InputError, match="Did you mean 'cortex-a76'"):
        get_target("cortex_a76")


def test_this_machine_is_found_without_tvm():
    assert host_machine().can_run(get_target())
    assert 1 <= usable_cores() <= len(os.sched_getaffinity(0))
    script = "import sys, tvmops.targets as t; print(t.host_model(), 'tvm' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == f"{host_model()} False\n"


def test_cgroup_quotas(tmp_path):
    files = {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000", "cpu.max": "5000 100000"}
    files |= {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cgroup_quotas(["0::/a/b"], tmp_path) == [2, 1]
    (tmp_path / "cpu/cpu.cfs_quota_us").write_text("300000")
    assert cgroup_quotas(["3:cpu:/"], tmp_path) == [1, 3]
