"""The user's NumPy function, or else the definition as stock TVM compiles it."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from tvmops.errors import InputError
from tvmops.ops.custom.spec import Custom
from tvmops.reference import implementation


@implementation.register(Custom)
def custom(op: Custom, *inputs: np.ndarray) -> list[np.ndarray]:
    if op.reference is None:
        return _stock(op)(inputs)
    result = op.reference(*(x.copy() for x in inputs))
    outputs = list(map(np.asarray, result if isinstance(result, list | tuple) else [result]))
    if [y.shape for y in outputs] != list(op.output_shapes):
        shapes = ", ".join(str(y.shape) for y in outputs)
        raise InputError(
            f"the reference of {op} gives {shapes}, but its function {', '.join(map(str, op.output_shapes))}"
        )
    return [y.astype(dtype) for y, dtype in zip(outputs, op.output_dtypes, strict=True)]


@functools.lru_cache(maxsize=16)
def _stock(op: Custom) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]:
    import tvm

    from tvmops.definition import prim_func

    function = tvm.compile(prim_func(op), target="llvm")

    def run(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        outputs = [tvm.runtime.tensor(np.zeros(view.shape, view.dtype)) for view in op.outputs]
        function(*map(tvm.runtime.tensor, inputs), *outputs)
        return [y.numpy() for y in outputs]

    return run
