"""Workloads: the built-in networks, and lists of operators in files."""

from tvmops.models.networks import NETWORKS
from tvmops.models.workload import load_workload
from tvmops.tuning.layer import Layer

__all__ = ["NETWORKS", "Layer", "load_workload"]
