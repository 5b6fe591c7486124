"""The inner loops of default kernels, as assembly."""

import re
import shutil
import subprocess

import pytest
from support.marks import mostly_slow

from tvmops import Conv2d, DepthwiseConv2d, Quant, configs
from tvmops.backends import source_text
from tvmops.schedules import default_config
from tvmops.targets import get_target

LAYERS = {
    "pointwise": lambda dtype: Conv2d((1, 14, 14, 384), out_channels=96, kernel=1, dtype=dtype),
    "3x3": lambda dtype: Conv2d((1, 28, 28, 128), out_channels=128, kernel=3, padding=1, dtype=dtype),
    "depthwise": lambda dtype: DepthwiseConv2d((1, 28, 28, 192), kernel=3, padding=1, dtype=dtype),
}
# For dense float32, dense int8 and depthwise int8.
MULTIPLIES = {
    "cortex-a7": ("vfma.f32", "vmull.s8", "vmlal.s16"),
    "cortex-a53": ("fmla", "smull", "smlal"),
    "cortex-a72": ("fmla", "smull", "smlal"),
    "cortex-a76": ("fmla", "sdot", "smlal"),
    "neoverse-n1": ("fmla", "sdot", "smlal"),
    "neoverse-v2": ("fmla", "smmla", "smlal"),
    "x86-64-v2": ("mulps", "pmaddwd", "mulps"),
    "znver3": ("vfmadd", "vpmaddwd", "vfmadd"),
    "alderlake": ("vfmadd", "vpdp", "vfmadd"),
    "skylake-avx512": ("vfmadd", "vpmaddwd", "vfmadd"),
    "sapphirerapids": ("vfmadd", "vpdp", "vfmadd"),
}


def loops_of(assembly):
    """The instructions of each loop in the stages that run, packing aside."""
    running = assembly[re.search(r"^kernel_\d+_(convolve|winograd):", assembly, re.MULTILINE).start() :]
    lines = [re.sub(r"\s(//|@|# ).*|\{vex\}", "", line).strip() for line in running.splitlines()]
    lines = [line for line in lines if line and (line.startswith(".LBB") or not line.startswith("."))]
    labels = {line[:-1]: number for number, line in enumerate(lines) if line.endswith(":")}
    for number, line in enumerate(lines):
        start = labels.get(line.split()[-1], number)
        if start < number:
            yield [instruction for instruction in lines[start : number + 1] if not instruction.endswith(":")]


def inner_loop(cpu, layer, dtype):
    """The loop that is densest in the expected multiply, and those multiplies."""
    op, target = LAYERS[layer](dtype), get_target(cpu)
    multiply = MULTIPLIES[cpu][0 if dtype == "float32" else 2 if layer == "depthwise" else 1]
    # Channelwise tiles have no inner loop, and the fastest keep some weights on the stack.
    config = next(config for config in configs(op, target) if config.algorithm != "channelwise")
    if config.algorithm == "winograd":  # Its operands outgrow bytes.
        multiply = {"smull": "smlal", "vmull.s8": "vmlal.s16"}.get(multiply, multiply)
    assembly = source_text(op, target, config, "asm")
    found = [(loop, [line for line in loop if line.startswith(multiply)]) for loop in loops_of(assembly)]
    return max(found, key=lambda pair: len(pair[1]) / len(pair[0]))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("cpu", mostly_slow(MULTIPLIES, fast=["cortex-a53", "cortex-a76", "znver3"]))
def test_the_expected_multiply_is_there_and_no_sum_spills(cpu, layer, dtype):
    loop, multiplies = inner_loop(cpu, layer, dtype)
    assert len(multiplies) >= 6
    stores = r"v?mov\w+\s+%[xyz]mm\d+, -?\d*\(%rsp|(str|stp|stur)\s+q.*\[(sp|x29)|vst[mr]"
    assert not [line for line in loop if re.match(stores, line)]


@pytest.mark.parametrize("cpu", [cpu for cpu in MULTIPLIES if get_target(cpu).arch == "x86_64"])
def test_int8_depthwise_multiplies_two_taps_at_once_without_crossing_lanes(cpu):
    op, target = LAYERS["depthwise"]("int8"), get_target(cpu)
    assembly = source_text(op, target, default_config(op, target, 1), "asm")
    lines = [line for loop in loops_of(assembly) for line in loop]
    assert sum(line.startswith(MULTIPLIES[cpu][1]) for line in lines) >= 20
    assert not [line for line in lines if line.startswith(("vpermd", "vpermw", "vpermt2w", "vpermi2w"))]


@pytest.mark.parametrize(("cpu", "multiply"), [("cortex-a76", "sdot"), ("cortex-a72", "smlsl")])
def test_int8_depthwise_on_arm_multiplies_bytes_and_requantizes_in_two_steps(cpu, multiply):
    quant = Quant(weight_scale=0.01, rounding="tflite")
    op, target = LAYERS["depthwise"]("int8").replace(quant=quant, activation="relu"), get_target(cpu)
    assembly = source_text(op, target, default_config(op, target, 1), "asm")
    names = {line.split()[0] for loop in loops_of(assembly) for line in loop}
    assert {multiply, "sqrdmulh", "sqshl", "sqrshrn"} <= names
    assert names.isdisjoint({"smlal", "abs", "ushl"})


def mca(cpu, instructions):
    program = shutil.which("llvm-mca-19") or pytest.skip("llvm-mca-19 is not installed")
    command = [program, "-mtriple=aarch64", f"-mcpu={cpu}", "-iterations=200", "-resource-pressure=false"]
    report = subprocess.run(command, input="\n".join(instructions), text=True, capture_output=True, check=True).stdout
    return (float(re.search(rf"{name}:\s+([\d.]+)", report)[1]) for name in ("Total Cycles", "Block RThroughput"))


@pytest.mark.parametrize("layer", ["pointwise", "3x3"])
@pytest.mark.parametrize(
    ("cpu", "dtype", "share"),
    [
        *((cpu, dtype, 0.9) for cpu in ("neoverse-n1", "neoverse-v2") for dtype in ("float32", "int8")),
        ("cortex-a72", "int8", 0.8),
    ],
)
@pytest.mark.slow
def test_llvm_mca_expects_the_multiply_pipes_to_be_full(cpu, dtype, share, layer):
    loop, multiplies = inner_loop(cpu, layer, dtype)
    cycles, _ = mca(cpu, loop[:-1])
    multiplies += [line for line in loop if line.startswith("smlsl")]
    _, peak_cycles = mca(cpu, multiplies * 4)
    assert peak_cycles / 4 / (cycles / 200) >= share


@pytest.mark.parametrize("cpu", ["znver3", "cortex-a53"])
def test_llvm_is_not_told_that_integer_sums_never_wrap(cpu):
    op, target = LAYERS["3x3"]("int8"), get_target(cpu)
    code = source_text(op, target, default_config(op, target, 1), "llvm")
    assert re.search(r"= add <\d+ x i32>", code)
    assert not re.findall(r"= (?:add|sub|mul) nuw <\d+ x i32>", code)
