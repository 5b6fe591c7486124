"""Workloads: the built-in networks, lists of operators in files, and the layers of models."""

from tvmops.workloads.networks import NETWORKS
from tvmops.workloads.workload import load_workload

__all__ = ["NETWORKS", "load_workload"]
