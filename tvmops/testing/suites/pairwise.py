"""A small part of a suite, for devices on which each kernel takes long to build."""

import itertools
from collections.abc import Sequence

from tvmops.ops import ActivatedImage, Convolution, ImageOperator, Quant, Windowed
from tvmops.testing.testers import Tester


def pairwise(testers: Sequence[Tester]) -> list[Tester]:
    """Testers in which every two traits meet that meet anywhere in `testers`. It is greedy and deterministic."""
    by_traits = {frozenset(_traits(tester).items()): tester for tester in reversed(testers)}
    pairs = {tester: set(map(frozenset, itertools.combinations(traits, 2))) for traits, tester in by_traits.items()}
    missing, chosen = set().union(*pairs.values()), set()
    while missing:
        chosen.add(best := max(pairs, key=lambda tester: len(pairs[tester] & missing)))
        missing -= pairs[best]
    return [tester for tester in testers if tester in chosen]


def _traits(tester: Tester) -> dict[str, object]:
    op = tester.op
    assert isinstance(op, ImageOperator)
    traits: dict[str, object] = {
        "tester": type(tester).__name__,
        "kind": op.kind,
        "format": (op.dtype, type(op.quant).__name__),
        "layouts": (op.layout, op.output.layout),
        "batch": op.input.batch > 1,
        "gaps": (op.input.is_dense, op.output.is_dense),
        "resized": bool(tester.next_shapes),
    }
    if isinstance(op.quant, Quant):
        traits["rounding"] = op.quant.rounding
    if isinstance(op, ActivatedImage):
        is_clamped = (tester.qmin, tester.qmax) != (0, 255) or (op.activation and op.activation.bounds)
        traits["activation"] = "clamp" if is_clamped else "curve" if op.activation else None
    if isinstance(op, Windowed):
        traits |= {"window": op.kernel != (1, 1), "stride": max(op.stride) > 1, "dilation": max(op.dilation) > 1}
        traits["padding"] = any(op.pads)
    if isinstance(op, Convolution):
        traits |= {"weights": (op.weights_dtype, op.weight_axes), "bias": tester.has_bias}
    return traits
