"""Runs ONNX's own node tests as compiled code. Each is "passed", "refused" or "wrong", with the cause."""

import warnings

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import tvmops
from tvmops.toolchain.workers import CompilePool


def with_constants(case, computed):
    """The model, with the inputs after the first `computed` as initializers; and the arrays for those."""
    model, (inputs, _) = onnx.ModelProto(), case.data_sets[0]
    model.CopyFrom(case.model)
    for port, array in list(zip(model.graph.input, inputs, strict=True))[computed:]:
        model.graph.initializer.append(numpy_helper.from_array(as_array(array), port.name))
    return model, [as_array(x) for x in inputs[:computed]]


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def outcome(case, path):
    """As many inputs as can be are computed. The rest, which are weights and shapes, become constants."""
    ports, refusal = [*case.model.graph.input, *case.model.graph.output], "no inputs"
    if not all(port.type.HasField("tensor_type") for port in ports):
        return "refused: not tensors"
    for computed in range(len(case.model.graph.input), 0, -1):
        model, inputs = with_constants(case, computed)
        onnx.save(model, path)
        try:
            shapes = {port.name: x.shape for port, x in zip(model.graph.input, inputs, strict=False)}
            (network := tvmops.load_model(path, input_shape=shapes)).check_supported()
        except tvmops.InputError as error:
            refusal = str(error)
            continue
        results = tvmops.build(network, threads=1)(*inputs)
        try:
            for found, wanted in zip(
                results if isinstance(results, tuple) else [results], case.data_sets[0][1], strict=True
            ):
                assert_right(found, as_array(wanted), case)
        except AssertionError as error:
            return f"wrong: {error}"
        return "passed"
    return f"refused: {refusal}"


def assert_right(found, wanted, case):
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    if wanted.dtype.kind != "f":
        return np.testing.assert_array_equal(found, wanted)
    # A case's relative bound means nothing where a sum cancels, so a share of the largest output is allowed too.
    share = {"float32": 1e-6, "float16": 2e-3}[wanted.dtype.name]
    largest = float(np.abs(wanted).max(initial=0, where=np.isfinite(wanted)))
    return np.testing.assert_allclose(found, wanted, case.rtol, max(case.atol, share * largest))


def outcomes(folder, wanted=lambda name: True):
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases() if wanted(case.name)]
    with CompilePool() as pool:
        futures = {case.name: pool.call(outcome, case, folder / f"{n}.onnx") for n, case in enumerate(cases)}
        return {
            name: f"wrong: {error}" if (error := future.exception()) else future.result()
            for name, future in futures.items()
        }
