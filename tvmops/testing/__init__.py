"""Checks kernels against the NumPy reference, on any device."""

from tvmops.testing.generator import random_operator, random_tester
from tvmops.testing.suites import SUITES, cover, suite
from tvmops.testing.suites.pairwise import pairwise
from tvmops.testing.testers import (
    ConvolutionTester,
    ConvTransposeTester,
    DepthwiseTester,
    DirectConvolutionTester,
    GlobalAvgPoolTester,
    Im2ColTester,
    LayerTester,
    Tester,
    tester_for,
)
from tvmops.testing.validation import Result, validate

__all__ = [
    "SUITES",
    "ConvTransposeTester",
    "ConvolutionTester",
    "DepthwiseTester",
    "DirectConvolutionTester",
    "GlobalAvgPoolTester",
    "Im2ColTester",
    "LayerTester",
    "Result",
    "Tester",
    "cover",
    "pairwise",
    "random_operator",
    "random_tester",
    "suite",
    "tester_for",
    "validate",
]
