"""The search for each operator's fastest config."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tvmops.tuning.tuner import tune

__all__ = ["tune"]


def __getattr__(name: str) -> Any:
    # Workloads and benchmarks use parts of this package, and need not wait for XGBoost.
    if name != "tune":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tvmops.tuning.tuner import tune

    return tune
