"""TFLite's post-processing for SSD detectors: box decoding, and greedy suppression without regard to classes.

Suppression is unrolled. Each round takes the best box that is left, and withdraws those that overlap it too much.
"""

import math
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from tvmops.frontends.arithmetic import cast, rank, reduce
from tvmops.frontends.indexing import (
    gather,
    stack,
    unstack,
)
from tvmops.frontends.tflite.node import TfliteNode
from tvmops.frontends.values import Unsupported, Value, value_of
from tvmops.ops.fields import integer

_MOST_DETECTIONS = 200
_KNOWN = {"max_detections", "max_classes_per_detection", "num_classes", "use_regular_nms", "detections_per_class"}
_KNOWN |= {"nms_score_threshold", "nms_iou_threshold", "y_scale", "x_scale", "h_scale", "w_scale"}


def post_process(node: TfliteNode) -> list[Value]:
    """Boxes, classes, scores and their count. Rows past the count are zero."""
    options, builder, do = flexbuffers.Loads(node.custom_options), node.builder, node.calculate
    # Those with an underscore are notes of the converter.
    if others := [name for name in options if name not in _KNOWN and not name.startswith("_")]:
        raise Unsupported(f"the option {others[0]!r}")
    if options.get("use_regular_nms") or options["max_classes_per_detection"] != 1:
        raise Unsupported("suppression class by class, or several classes for a box")
    if node.x.shape[0] != 1:
        raise Unsupported("a batch")
    corners, scores = _corners(node, options), builder.reshape(value_of(node.operand(1)), (node.x.shape[1], -1))
    # The first class may be the background.
    scores = builder.take(scores, 1, range(scores.shape[1] - options["num_classes"], scores.shape[1]))
    classes = rank(builder, scores, 1, keeps_axis=False, output_dtype="int32")
    best = builder.convert(reduce(builder, "max", scores, [1], keeps_axes=False))
    count = integer(1, _MOST_DETECTIONS)("max_detections", options["max_detections"])
    remaining = do("where", best, -math.inf, do("greater_equal", best, options["nms_score_threshold"]))
    chosen, chosen_scores = _suppress(node, corners, remaining, count, options["nms_iou_threshold"])
    is_found = do("greater", chosen_scores, -math.inf)
    boxes = do("where", gather(builder, corners, chosen, 1), 0, is_found)
    labels = cast(builder, gather(builder, classes, chosen, 0), "float32")
    rows = [builder.transpose(boxes, 1, 0), *(do("where", x, 0, is_found) for x in (labels, chosen_scores))]
    total = reduce(builder, "sum", cast(builder, is_found, "float32"), [0])
    return [*(builder.reshape(x, (1, *x.shape)) for x in rows), total]


def _corners(node: TfliteNode, options: dict[str, Any]) -> Value:
    """Rows of tops, lefts, bottoms and rights."""
    builder, do = node.builder, node.calculate
    codes = builder.transpose(builder.reshape(node.plain(0), node.x.shape[1:]), 1, 0)
    centres, sizes = np.split(node.constant(2, "anchors").real.T.copy(), 2)
    scales = np.array([[options[f"{axis}_scale"]] for axis in "yxhw"])
    shifts, growths = (builder.take(codes, 0, range(first, first + 2)) for first in (0, 2))
    centre = do("add", do("multiply", shifts, sizes / scales[:2]), centres)
    half = do("multiply", do("exp", do("divide", growths, scales[2:])), sizes / 2)
    return builder.concatenate([do("subtract", centre, half), do("add", centre, half)], 0)


def _suppress(node: TfliteNode, corners: Value, remaining: Value, count: int, most_overlap: float) -> list[Value]:
    """The positions of the boxes that stay, and their scores. Those of withdrawn boxes are minus infinity."""
    builder, do = node.builder, node.calculate
    top, left, bottom, right = unstack(builder, corners, 0)
    areas = do("multiply", do("subtract", bottom, top), do("subtract", right, left))
    table, rounds = stack(builder, [top, left, bottom, right, areas], 0), []
    for _ in range(count):
        best = rank(builder, remaining, 0, output_dtype="int32")
        rounds.append((best, gather(builder, remaining, best, 0)))
        own_top, own_left, own_bottom, own_right, own_area = unstack(builder, gather(builder, table, best, 1), 0)
        height = do("relu", do("subtract", do("minimum", bottom, own_bottom), do("maximum", top, own_top)))
        width = do("relu", do("subtract", do("minimum", right, own_right), do("maximum", left, own_left)))
        shared = do("multiply", height, width)
        overlap = do("divide", shared, do("subtract", do("add", areas, own_area), shared))
        is_withdrawn = do("or", do("greater", overlap, most_overlap), do("equal", best, np.arange(remaining.shape[0])))
        remaining = do("where", -math.inf, remaining, is_withdrawn)
    return [builder.concatenate(parts, 0) for parts in zip(*rounds, strict=True)]
