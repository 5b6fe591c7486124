from collections import Counter

import pytest

import tvmops
from tvmops import Config
from tvmops.graph.layer import Layer
from tvmops.records import Log, choose
from tvmops.toolchain.workers import CompileError
from tvmops.tuning.cost_model import CostModel, history_samples
from tvmops.tuning.search import Search


def layer(channels=4):
    return tvmops.Conv2d((1, 4, 4, channels), out_channels=4, kernel=1, activation="relu")


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "new folder" / "log.jsonl")


@pytest.fixture
def tune(world, log):
    def tune(workload=None, device=None, budget=600, **options):
        device = device or world.board()
        return tvmops.tune(workload or layer(), device=device, budget=budget, log=log.path, progress=False, **options)

    return tune


def shrink(world, count=12):
    world.space = world.space[:count]


def trials_in(log):
    return [(record.op, record.config) for record in log.records() if record.kind != "winner"]


def test_finds_the_best_config_and_build_would_use_it(world, tune, log):
    shrink(world, 40)
    (tuned,) = tune()
    assert (tuned.config, tuned.trials) == (world.best, 40)
    assert tuned.seconds / tuned.default_seconds == pytest.approx(0.72)
    assert choose(layer(), "cortex-a53", 1, log.path, "board") == (world.best, str(log.path))
    assert len(set(world.compiled)) == len(world.compiled)


@pytest.mark.parametrize("fault", ["wrong", "unwritten", "crash", "late crash"])
def test_a_faulty_candidate_costs_one_trial_and_never_wins(world, tune, log, fault):
    shrink(world)
    world.faults[world.best] = fault
    (tuned,) = tune()
    assert tuned.config == Config("direct", pixels=6, vectors=2, order=1)
    assert (list(tuned.failures), tuned.trials) == ([world.best], 12)
    assert [record.kind for record in log.records() if record.config == world.best] == ["failure"]


def test_a_failed_compile_is_tried_again_next_time(world, tune):
    shrink(world)
    world.faults[world.best] = CompileError("the compiler crashed")
    assert tune()[0].failures == {world.best: "the compiler crashed"}
    world.faults.clear()
    assert tune()[0].config == world.best


@pytest.mark.parametrize(
    ("fault", "error"), [("wrong", tvmops.CheckError), (tvmops.ToolError("no cc"), tvmops.ToolError)]
)
def test_a_failing_default_is_an_error(world, tune, fault, error):
    world.faults[world.default] = fault
    with pytest.raises(error, match="default config"):
        tune()


def test_a_winner_that_turns_out_wrong_is_withdrawn(world, tune, log):
    shrink(world, 8)
    assert tune()[0].config == world.best
    world.space.append(rival := Config("planar", pixels=6, vectors=2, order=2))
    world.faults[world.best] = "wrong"
    assert tune()[0].config == rival
    assert choose(layer(), "cortex-a53", 1, log.path, "board").config == rival


def test_noise_never_leaves_a_layer_slower_than_its_default(world, tune):
    shrink(world, 30)
    world.seconds = lambda op, config: 1e-5 * (1 if config == world.default else 1.05)
    world.noise = 0.15
    assert tune()[0].config == world.default


@pytest.mark.parametrize("ending", [tvmops.DeviceError("gone"), KeyboardInterrupt()])
def test_resumes_without_repeating_or_losing_a_trial(world, tune, log, ending):
    shrink(world, 20)
    with pytest.raises(type(ending)):
        tune(device=world.board(lifetime=12, ending=ending))
    finished = trials_in(log)
    assert finished
    assert tune()[0].config == world.best
    assert trials_in(log)[: len(finished)] == finished
    assert len(trials_in(log)) == len(set(trials_in(log))) == 20


def test_trials_that_a_kill_left_without_a_final_get_one(world, tune, log):
    shrink(world)
    tune()
    log.path.write_text("".join(line for line in log.path.read_text().splitlines(True) if "winner" not in line))
    assert tune()[0].config == world.best
    assert log.records()[-1].kind == "winner"


def test_a_fluke_is_corrected_by_the_final(world, tune, log):
    shrink(world)
    lucky, true_seconds = world.space[8], world.seconds

    def seconds(op, config):
        is_first_trial = config == lucky and (op.tuning_form(), lucky) not in trials_in(log)
        return true_seconds(op, config) / (10 if is_first_trial else 1)

    world.seconds = seconds
    assert tune()[0].config == world.best
    first, corrected = (record.relative for record in log.records() if record.config == lucky)
    assert corrected == pytest.approx(10 * first, rel=0.01)


def test_an_old_winner_must_beat_a_new_default(world, tune, log):
    world.space = [config for config in world.space[:12] if config != world.best]
    assert tune()[0].config not in (world.default, world.best)
    world.default = world.best
    world.space.insert(0, world.best)
    assert tune()[0].config == choose(layer(), "cortex-a53", 1, log.path, "board").config == world.best


def test_a_farm_shares_the_trials_and_survives_a_board(world, tune, log):
    shrink(world, 30)
    others = [world.board(), world.board(lifetime=3)]
    first = world.board(farm=others)
    assert [tuned.config for tuned in tune([layer(4), layer(5)], first)] == [world.best] * 2
    assert len(trials_in(log)) == len(set(trials_in(log))) == 60
    assert first.loads and others[0].loads
    assert len(first.threads | others[0].threads) > 1


def test_time_goes_to_the_layers_that_take_it(world, tune, log):
    world.seconds = lambda op, config: op.flop * 1e-9
    with pytest.raises(tvmops.DeviceError, match="tune again to resume"):
        tune([Layer("often", layer(4), 50), layer(5), layer(200)], world.board(lifetime=250))
    counts = Counter(op.input.channels for op, _ in trials_in(log))
    assert min(counts[4], counts[200]) > 2 * counts[5] > 0


def test_the_budget_ends_the_search(world, tune):
    world.compile_seconds = 0.05
    (tuned,) = tune(budget=1.5)
    assert tuned.trials < 1.5 / world.compile_seconds


def test_a_budget_too_short_for_a_trial_says_so(world, tune):
    (tuned,) = tune(budget=1e-6)
    assert (tuned.config, tuned.seconds, tuned.trials) == (world.default, None, 0)


def test_operators_with_one_tuning_form_are_tuned_once(world, tune, log):
    shrink(world, 6)
    ops = [layer(), layer().replace(activation="relu6")]
    assert [tuned.op for tuned in tune(ops)] == ops
    assert len(trials_in(log)) == 6


def test_what_is_learnt_on_one_layer_guides_the_next(world, tune, log):
    tune(layer(4))
    target = world.board().target
    unseen = Search(layer(32).tuning_form(), target, 1)
    assert unseen.pick(CostModel([]), 1) != [world.best]
    assert unseen.pick(CostModel(history_samples(log.records(), target, [unseen.op])), 1) == [world.best]


def test_emulators_are_refused_before_a_log_is_made(world, tune, log):
    board = world.board()
    board.emulated = True
    for device in board, "qemu":
        with pytest.raises(tvmops.InputError, match="emulator"):
            tune(device=device)
    assert not log.path.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 0}, "budget is 0"),
        ({"budget": "3m"}, "budget is '3m'"),
        ({"threads": 0}, "threads is 0"),
        ({"workload": "mobilenet_v2"}, "load_workload"),
        ({"workload": [layer(), 3]}, "workload is 3"),
    ],
)
def test_bad_arguments(tune, options, message):
    with pytest.raises(tvmops.InputError, match=message):
        tune(**options)
