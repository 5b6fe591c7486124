"""An operator's definition as TVM's own pipeline compiles it, with the signature that testers take."""

import functools

import numpy as np
import tvm

import tvmops


@functools.lru_cache(maxsize=8)
def compiled(op):
    return tvm.compile(tvmops.prim_func(op), target="llvm")


def stock_kernel(op, *arrays):
    views = op.arguments.values()
    arrays = [np.zeros(view.shape, view.dtype) if x is None else x for x, view in zip(arrays, views, strict=True)]
    outputs = [tvm.runtime.tensor(np.zeros(view.shape, view.dtype)) for view in op.outputs]
    compiled(op)(*map(tvm.runtime.tensor, arrays), *outputs)
    return [output.numpy() for output in outputs]
