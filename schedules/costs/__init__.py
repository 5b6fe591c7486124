"""Cycles for each unit of each kind of work that a space counts: a table for each family of cores and each GPU API.

`benchmarks/fit_costs.py` refits one from a tuning log. `docs/architecture.md` says what the kinds of work are.
"""

import functools
from pathlib import Path

FOLDER = Path(__file__).parent


@functools.cache
def cost_table(family: str) -> dict[str, dict[str, float]]:
    """By algorithm, and then by kind of work."""
    import tomllib

    return tomllib.loads((FOLDER / f"{family}.toml").read_text("utf-8"))
