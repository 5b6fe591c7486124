"""ONNX's products that have no constant matrix of weights, or that are of plain integers."""

from tvmops.frontends.arithmetic import cast
from tvmops.frontends.onnx.node import Handler, OnnxNode
from tvmops.frontends.products import einsum, matmul
from tvmops.frontends.values import Value


def plain_product(node: OnnxNode) -> Value:
    """Gemm or MatMul."""
    builder, settings = node.builder, node.attributes
    a, b = (
        builder.transpose(x, 1, 0) if settings.get(f"trans{side}") else x
        for x, side in ((node.plain(0), "A"), (node.plain(1), "B"))
    )

    def scaled(x: Value, name: str) -> Value:
        return x if settings.get(name, 1) == 1 else node.calculate("multiply", x, settings[name])

    y = scaled(matmul(builder, a, b), "alpha")
    settings.ignore("beta")  # It is read below wherever it counts.
    return node.calculate("add", y, scaled(node.plain(2), "beta")) if node.given(2) else y


def _integer_product(node: OnnxNode) -> Value:
    def centred(position: int) -> Value:
        x = cast(node.builder, node.plain(position), "int32")
        if not node.given(position + 2):
            return x
        zero_point = cast(node.builder, node.plain(position + 2), "int32")
        is_by_row = position == 0 and len(zero_point.shape) == 1 < len(x.shape)
        return node.calculate("subtract", x, node.builder.reshape(zero_point, (-1, 1)) if is_by_row else zero_point)

    return matmul(node.builder, centred(0), centred(1))


HANDLERS: dict[str, Handler] = {
    "Einsum": lambda node: einsum(
        node.builder, node.attributes["equation"].decode(errors="replace"), node.plain_inputs
    ),
    "MatMulInteger": _integer_product,
}
