"""The `precommit` and `nightly` suites. Listing one draws no data and compiles nothing."""

from tvmops.ops.fields import choice, integer
from tvmops.testing.suites import combinations, convolution, depthwise, direct, im2col, pooling, transposed
from tvmops.testing.suites.cover import cover
from tvmops.testing.testers import Tester

__all__ = ["SUITES", "cover", "suite"]

SUITES = ("precommit", "nightly")
_PARTS = {
    "convolution": convolution.cases,
    "direct": direct.cases,
    "depthwise": depthwise.cases,
    "transposed": transposed.cases,
    "im2col": im2col.cases,
    "pooling": pooling.cases,
    "combinations": combinations.cases,
}


def suite(name: str, sample: int | None = None, seed: int = 0) -> list[Tester]:
    """A suite's testers, or `sample` of them spread evenly over it. `seed` picks the data, and which are sampled."""
    levels = (False, True) if choice(*SUITES)("suite", name) == "nightly" else (False,)
    integer(0, 2**63)("seed", seed)
    by_name = {}
    for part, cases in _PARTS.items():
        for tester in (tester for nightly in levels for tester in cases(nightly)):
            tester.name, tester.seed = f"{part}/{tester.name}", seed
            by_name[tester.name] = tester
    testers = list(by_name.values())
    count = len(testers) if sample is None else min(integer(1)("sample", sample), len(testers))
    offset = seed % (len(testers) // count)
    return [testers[offset + index * len(testers) // count] for index in range(count)]
