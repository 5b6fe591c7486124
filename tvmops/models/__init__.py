"""Workloads: the built-in networks, lists of operators in files, and ONNX and TFLite models."""

from tvmops.models.model import Model, load_model
from tvmops.models.networks import NETWORKS
from tvmops.models.workload import load_workload
from tvmops.tuning.layer import Layer

__all__ = ["NETWORKS", "Layer", "Model", "load_model", "load_workload"]
