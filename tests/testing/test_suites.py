import itertools

import pytest

from tvmops import InputError
from tvmops.testing import Tester, cover, suite, validate
from tvmops.testing.testers import LayerTester


@pytest.mark.parametrize("strength", [1, 2, 3, 9])
def test_a_cover_holds_every_combination(strength):
    axes = {"a": range(2), "b": "uvwxy", "c": [None], "d": [(1,), (2,), (3,)], "e": range(4), "f": range(2)}
    rows = cover(strength, **axes)
    for names in itertools.combinations(axes, min(strength, len(axes))):
        assert {tuple(row[name] for name in names) for row in rows} == set(itertools.product(*map(axes.get, names)))
    assert len(rows) <= {1: 5, 2: 25, 3: 80, 9: 240}[strength]


def test_nightly_holds_precommit_and_every_tester():
    precommit, nightly = ({tester.name: repr(tester) for tester in suite(name)} for name in ("precommit", "nightly"))
    assert precommit.items() < nightly.items()
    assert {type(tester) for tester in suite("precommit")} == set(Tester.__subclasses__()) - {LayerTester}
    assert len(precommit) <= 600
    assert len(nightly) <= 2500


def test_a_sample_is_repeatable_and_spans_the_suite():
    first, again, other = ([tester.name for tester in suite("precommit", 40, seed)] for seed in (0, 0, 1))
    assert first == again != other
    assert len(set(first)) == 40
    assert {name.split("/")[0] for name in first} == {tester.name.split("/")[0] for tester in suite("precommit")}


def test_an_unknown_suite_gets_the_nearest_name():
    with pytest.raises(InputError, match="Did you mean 'nightly'"):
        suite("nighty")


@pytest.mark.slow
@pytest.mark.parametrize("part", range(4))
def test_a_sample_of_precommit_passes(part):
    assert [str(failure) for failure in validate(suite("precommit", sample=100)[part::4])] == []
