"""Algorithms, their legal configs, and their schedules."""

from tvmops.schedules.config import Config

__all__ = ["Config"]
