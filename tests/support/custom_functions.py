"""TE functions of the kinds that users write, each with its NumPy reference."""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from tvm import te, topi

from tvmops import Custom


def elementwise(function, *tensors):
    return te.compute(tensors[0].shape, lambda *index: function(*(x(*index) for x in tensors)))


def matmul(a, b):
    k = te.reduce_axis((0, a.shape[1]), "k")
    return te.compute((a.shape[0], b.shape[1]), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))


def layer_norm(x, scale, shift):
    rows, size = x.shape
    j, k = (te.reduce_axis((0, size), name) for name in "jk")
    mean = te.compute((rows,), lambda i: te.sum(x[i, j] / size.astype("float32"), axis=j))
    spread = te.compute((rows,), lambda i: te.sum((x[i, k] - mean[i]) * (x[i, k] - mean[i]), axis=k))
    factor = te.compute((rows,), lambda i: te.rsqrt(spread[i] / size.astype("float32") + 1e-5))
    return te.compute(x.shape, lambda i, c: (x[i, c] - mean[i]) * factor[i] * scale[c] + shift[c])


def numpy_layer_norm(x, scale, shift):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale + shift


def numpy_softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def attention(q, k, v):
    return topi.nn.batch_matmul(topi.nn.softmax(topi.nn.batch_matmul(q, k) * 0.25), v, transpose_b=False)


def running_sum(x):
    def element(i, j):
        k = te.reduce_axis((0, x.shape[1]), "k")
        return te.sum(x[i, k], axis=k, where=k <= j)

    return te.compute(x.shape, element)


def numpy_convolution(x, filters):
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    return np.einsum("nchwyx,ocyx->nohw", windows, filters)


def integer_arithmetic(a, b):
    functions = (te.floordiv, te.floormod, te.max, lambda x, y: (x >> 3) ^ y)
    return [elementwise(function, a, elementwise(lambda x: x | 2, b)) for function in functions]


def int8_product(a, b):
    return matmul(topi.cast(a, "int32"), topi.cast(b, "int32"))


def half(function):
    return lambda *arrays: function(*(x.astype("float32") for x in arrays))


FUNCTIONS = {
    name: partial(Custom, function, shapes, dtype, reference)
    for name, (function, shapes, dtype, reference) in {
        "broadcast": (lambda a, b, c: a * b + c, [(3, 17, 5), (17, 1), (5,)], "float32", lambda a, b, c: a * b + c),
        "identity": (lambda x: [x, x], [(7, 3)], "int16", lambda x: [x, x]),
        "matmul": (matmul, [(45, 67), (67, 53)], "float32", np.matmul),
        "matmul float16": (matmul, [(9, 30), (30, 21)], "float16", half(np.matmul)),
        "matmul int8": (int8_product, [(9, 70), (70, 33)], "int8", lambda a, b: a.astype("int32") @ b),
        "dense": (topi.nn.dense, [(7, 131), (29, 131)], "float32", lambda x, w: x @ w.T),
        "layer norm": (layer_norm, [(19, 77), (77,), (77,)], "float32", numpy_layer_norm),
        "softmax": (partial(topi.nn.softmax, axis=1), [(3, 21, 10)], "float32", partial(numpy_softmax, axis=1)),
        "attention": (attention, [(2, 13, 16)] * 3, "float32", lambda q, k, v: numpy_softmax(q @ k.mT / 4) @ v),
        "sum of all": (topi.sum, [(33, 70)], "float32", np.sum),
        "argmax": (partial(topi.argmax, axis=1), [(9, 100)], "int8", partial(np.argmax, axis=1)),
        "argmin of columns": (partial(topi.argmin, axis=0), [(9, 100)], "float32", partial(np.argmin, axis=0)),
        "running sum": (running_sum, [(3, 20)], "float32", partial(np.cumsum, axis=1)),
        "convolution": (
            partial(topi.nn.conv2d_nchw, stride=1, padding=1, dilation=1),
            [(1, 3, 9, 21), (5, 3, 3, 3)],
            "float32",
            numpy_convolution,
        ),
        "gather": (
            partial(topi.take, axis=0, mode="wrap"),
            [(11, 18), (40,)],
            ["float32", "int32"],
            lambda x, i: x[i % 11],
        ),
        "where": (topi.where, [(5, 19)] * 3, ["bool", "float32", "float32"], np.where),
        "comparison": (topi.greater, [(5, 19), (19,)], "float32", np.greater),
        "any": (partial(topi.any, axis=0), [(3, 40)], "bool", partial(np.any, axis=0)),
        "integers": (
            integer_arithmetic,
            [(99,)] * 2,
            "int32",
            lambda a, b: [a // (b | 2), a % (b | 2), np.maximum(a, b | 2), (a >> 3) ^ (b | 2)],
        ),
        "int64": (topi.maximum, [(37,)] * 2, "int64", np.maximum),
        "concatenate": (
            lambda *parts: topi.concatenate(parts, 1),
            [(4, 3), (4, 20)],
            "uint8",
            lambda *parts: np.hstack(parts),
        ),
        "flip and tile": (
            lambda x: topi.tile(topi.flip(x, 1), (2, 3)),
            [(3, 11)],
            "float32",
            lambda x: np.tile(x[:, ::-1], (2, 3)),
        ),
        "reshape": (
            lambda x: topi.reshape(topi.transpose(x), (6, 35)),
            [(10, 21)],
            "float32",
            lambda x: x.T.reshape(6, 35),
        ),
        "mirror": (
            lambda x: topi.nn.mirror_pad(x, (1, 2), (2, 3), "REFLECT"),
            [(5, 30)],
            "float32",
            lambda x: np.pad(x, [(1, 2), (2, 3)], "reflect"),
        ),
        "maths": (
            lambda x: x * topi.sigmoid(topi.tanh(x) + topi.exp(x)),
            [(301,)],
            "float32",
            lambda x: x / (1 + np.exp(-np.tanh(x) - np.exp(x))),
        ),
    }.items()
}
