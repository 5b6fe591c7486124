"""The slice of `make soak`'s random graphs that CI runs, and proof that it finds a wrong fusion."""

import pytest
from support.marks import mostly_slow

from tvmops.fuzz import onnx_files, tflite_files
from tvmops.fuzz.__main__ import main
from tvmops.fuzz.drawing import random_recipe
from tvmops.fuzz.recipes import Form, Recipe, Step
from tvmops.fuzz.trials import Verdict, shrunk, trial

SLICE = [random_recipe(0, number) for number in range(40)]


@pytest.mark.parametrize("number", mostly_slow(range(len(SLICE)), fast=range(15)))
def test_a_random_graph(number):
    assert trial(SLICE[number]) == Verdict(), SLICE[number]


def test_the_slice_finds_swapped_operands_and_shrinks_them(swapped_operands):
    recipe, failure = next((recipe, failure) for recipe in SLICE if (failure := trial(recipe).failure))
    small, _ = shrunk(recipe, failure, trial)
    smallest = ["binary"] * 2, ["binary", "prelu"], ["batch_normalization"]
    assert [step.kind for step in small.steps if step.inputs] in smallest, small


def test_graphs_are_repeatable_and_hold_every_operator_and_form():
    recipes = [random_recipe(5, number) for number in range(200)]
    assert recipes[7] == random_recipe(5, 7) != random_recipe(6, 7)
    for format, module in (("onnx", onnx_files), ("tflite", tflite_files)):
        own = [recipe for recipe in recipes if recipe.form.format == format]
        assert {step.kind for recipe in own for step in recipe.steps} == set(module._OPERATORS)
        assert len({recipe.form for recipe in own}) == 4
    assert any(set(recipe.outputs) & {x for step in recipe.steps for x in step.inputs} for recipe in recipes)


def test_floats_stay_aligned_beside_an_odd_number_of_bytes():
    steps = [Step("input", (), (3,), {}, 0), Step("activation", (0,), (3,), {"name": "tanh"}, 0)]
    assert trial(Recipe(Form("tflite", "int8", "float edges"), steps, [1]), "cortex-a7", "qemu") == Verdict()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        "--cases 200",
        "--cases 20 --target cortex-a76 --device qemu",
        "--cases 20 --target cortex-a7 --device qemu",
        "--cases 20 --target haswell --device qemu",
    ],
)
def test_more_graphs_through_the_command(options, capsys):
    assert main([*options.split(), "--seed", "1"]) == 0, capsys.readouterr().out
    assert "declined 0 " in capsys.readouterr().out
