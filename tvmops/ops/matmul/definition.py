"""The matrix product in TE."""

from tvm import te

from tvmops.definition import definition
from tvmops.definition.primitives import Expr, TeTensor, cast, reduce_axes
from tvmops.ops.matmul.spec import MatMul


@definition.register(MatMul)
def matmul(op: MatMul, a: TeTensor, b: TeTensor) -> TeTensor:
    (k,), wide = reduce_axes(k=op.input_shape[-1]), "float32" if op.is_float else op.dtype

    def total(*index: Expr) -> Expr:
        *batch, row, column = index
        first, second = ([i if n > 1 else 0 for i, n in zip(batch, shape, strict=False)] for shape in op.input_shapes)
        return te.sum(cast(a(*first, row, k), wide) * cast(b(*second, k, column), wide), axis=k)

    sums = te.compute(op.output_shape, total, name="sums")
    return te.compute(op.output_shape, lambda *index: cast(sums(*index), op.dtype), name="product")
