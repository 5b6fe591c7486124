import os

import pytest

pytest_plugins = ["support.boards", "support.gpus"]


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Keeps every test, and the processes that it starts, away from the user's cache and tuning log."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TVMOPS_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        patch.setenv("COLUMNS", "1000")  # so that each row of a table is one line
        yield


def fail_if_skipped_in_ci(report):
    """CI installs everything, so a skip there means that something went untested."""
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"nothing may be skipped when CI=true. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_if_skipped_in_ci((yield))


@pytest.fixture
def rounding_table():
    """Sums, and what each rounding makes of a quarter of them."""
    twice = [-2, -1, 1, 1, 3]
    once = {"fp32": [-2, 0, 0, 0, 2], "rndnu": [-1, 0, 0, 1, 3], "rndna": [-2, -1, 0, 1, 3]}
    return [-6, -2, 1, 2, 10], once | {"gemmlowp": twice, "tflite": twice}


@pytest.fixture
def swapped_operands(monkeypatch, tmp_path):
    """Plants a bug in this process's compiler: a fused node takes its first two operands in the wrong order."""
    from tvmops.library import compiler

    def swapped(signature, *rest, compile_node=compiler._compile_node):
        operands = [*signature.inputs[1:2], *(x for _, inputs in signature.epilogue for x in inputs if x)]
        if len(signature.inputs) == 2 and len(operands) > 1:
            first, second = operands[:2]
            exchange = {first: first._replace(slot=second.slot), second: second._replace(slot=first.slot)}
            epilogue = tuple((op, tuple(exchange.get(x, x) for x in inputs)) for op, inputs in signature.epilogue)
            signature = signature._replace(
                inputs=tuple(exchange.get(x, x) for x in signature.inputs), epilogue=epilogue
            )
        return compile_node(signature, *rest)

    monkeypatch.setattr(compiler, "_compile_node", swapped)
    monkeypatch.setattr("tvmops.toolchain.forkserver.is_worker", True)
    monkeypatch.setenv("TVMOPS_CACHE_DIR", str(tmp_path / "planted"))
