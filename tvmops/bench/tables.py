"""A report as rows of text, for the terminal and the web page alike."""

from typing import NamedTuple

from tvmops.bench.results import FASTEST, LOSS, Report
from tvmops.graph.nodes import Node
from tvmops.ops import AnyConvolution, ImageOperator, Operator
from tvmops.ops.image import WithKernel


class Cell(NamedTuple):
    text: str
    is_loss: bool = False


class TextTable(NamedTuple):
    headers: list[str]
    rows: list[list[Cell]]
    text_columns: int  # the others hold numbers


def brief(op: Operator) -> str:
    """An operator in a few characters, such as "56×56×64 3×3/2 →128"."""
    if not isinstance(op, ImageOperator):
        x = op.inputs[0]
        return " ".join(["×".join(map(str, x.shape)), op.kind, *[x.dtype] * (x.dtype != "float32")])
    image = op.input
    words = ["×".join(map(str, image._replace(layout="NHWC").shape[image.batch == 1 :]))]
    if isinstance(op, WithKernel):
        stride = "" if op.stride == (1, 1) else "/" + ",".join(map(str, dict.fromkeys(op.stride)))
        words.append("{}×{}".format(*op.kernel) + stride + " dilated" * (op.dilation != (1, 1)))
    if not isinstance(op, AnyConvolution):
        words.append(op.kind)
    elif op.kind == "depthwise":
        words.append("dw" if op.group_outputs == 1 else f"dw×{op.group_outputs}")
    else:
        words.append(f"→{op.filters}" + (f" g{op.group_count}" if op.group_count > 1 else ""))
        words += ["transposed"] * (op.kind == "transposed")
    return " ".join([*words, *(word for word in (op.dtype, op.layout) if word not in ("float32", "NHWC"))])


def brief_node(node: Node) -> str:
    """With its epilogue."""
    return " + ".join([brief(node.op), *(step.op.kind for step in node.epilogue)])


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.{2 if seconds < 1e-5 else 1 if seconds < 1e-3 else 0}f}"


def layer_table(report: Report) -> TextTable:
    rivals = _rival_columns(report)
    rows = []
    for layer in report.layers:
        inexact = {name for name, rival in layer.rivals.items() if rival.wrong_share}
        speed = f"{layer.op.flop / layer.seconds / 1e9:.1f}" if layer.op.flop else "–"
        texts = (
            layer.name,
            brief(layer.op),
            layer.config.algorithm,
            microseconds(layer.seconds),
            speed,
            _share(layer.roofline_share),
        )
        rows.append([*map(Cell, texts), *(_ratio(layer.speedups.get(name), name in inexact) for name in rivals)])
    return TextTable(["Name", "Layer", "Algorithm", "µs", "GOP/s", "Roofline", *rivals], rows, 3)


def summary_table(report: Report) -> TextTable:
    rivals = _rival_columns(report)
    rows = []
    for kind, summary in report.summaries().items():
        row = [Cell(kind), Cell(str(summary.layers)), Cell(_share(summary.roofline_share))]
        if rivals:
            row += [_ratio(summary.speedups.get(name)) for name in rivals]
            row += [_ratio(summary.worst), Cell(str(summary.losses), summary.losses > 0)]
        rows.append(row)
    return TextTable(
        ["Geometric means", "Layers", "Roofline", *rivals, *(["Worst", "Losses"] if rivals else [])], rows, 1
    )


def _rival_columns(report: Report) -> list[str]:
    return report.rivals + [FASTEST] * (len(report.rivals) > 1)


def _ratio(value: float | None, is_inexact: bool = False) -> Cell:
    return Cell("–") if value is None else Cell(f"{'*' * is_inexact}{value:.2f}×", value < LOSS)


def _share(value: float | None) -> str:
    return "–" if value is None else f"{value:.0%}"
