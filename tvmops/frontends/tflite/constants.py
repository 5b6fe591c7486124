"""Evaluates TFLite nodes whose inputs are all constant, with LiteRT's reference kernels.

They run in another process, with limits on its time and memory, since the file may be damaged.
"""

import copy
import subprocess
import sys
from collections.abc import Sequence
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tvmops.frontends.tflite.flatbuffer import packed
from tvmops.frontends.values import Unsupported

# These have state, subgraphs or chance in them.
_NOT_CONSTANT = ("CUSTOM", "CALL", "IF", "WHILE", "STABLEHLO", "RANDOM", "MULTINOMIAL", "HASHTABLE", "VAR_", "DELEGATE")
_SECONDS, _MEMORY_BYTES = 60, 6 << 30
_START = "import sys; sys.path[:] = sys.argv[1:]; from tvmops.frontends.tflite.constants import serve; serve()"


def can_fold(kind: str) -> bool:
    return not kind.startswith(_NOT_CONSTANT) and not kind.endswith("_VARIABLE")


def model_of_one_node(
    code: Any, node: Any, inputs: Sequence[tuple[Any, np.ndarray] | None], outputs: Sequence[Any]
) -> bytes:
    """A model of one operator. Each input is a tensor and its bytes."""
    given = [pair for pair in inputs if pair]
    tensors = [copy.copy(tensor) for tensor in (*(tensor for tensor, _ in given), *outputs)]
    for number, tensor in enumerate(tensors):
        tensor.buffer = number + 1 if number < len(given) else 0
    node, numbers = copy.copy(node), iter(range(len(tensors)))
    node.opcodeIndex, node.inputs, node.outputs = 0, [next(numbers) if pair else -1 for pair in inputs], list(numbers)
    graph = schema.SubGraphT(tensors=tensors, inputs=[], outputs=node.outputs, operators=[node])
    buffers = [schema.BufferT(), *(schema.BufferT(data=content) for _, content in given)]
    return packed(schema.ModelT(3, [code], [graph], buffers=buffers))


class Evaluator:
    """Starts its process when it is first needed."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def outputs(self, model: bytes) -> list[np.ndarray]:
        if self._process is None:
            self._connection, far_end = Pipe()
            with far_end:
                silent: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _START, *sys.path], stdin=far_end.fileno(), **silent
                )
        try:
            self._connection.send_bytes(model)
            if not self._connection.poll(_SECONDS):
                raise TimeoutError
            answer = self._connection.recv()
        except (EOFError, OSError):
            self.close()
            answer = "LiteRT crashed or hung"
        if isinstance(answer, str):
            raise Unsupported(f"constant inputs that cannot be evaluated ({answer})"[:200])
        return answer

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._connection.close()
            self._process = None


def serve() -> None:
    import resource

    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # macOS refuses this limit, and would not enforce it.
    if sys.platform == "linux" and resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    connection = Connection(sys.stdin.fileno())
    while True:
        model = connection.recv_bytes()
        try:
            interpreter = Interpreter(model_content=model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
            interpreter.allocate_tensors()
            interpreter.invoke()
            connection.send([interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()])
        except (RuntimeError, ValueError, MemoryError) as error:
            connection.send(str(error).strip().partition("\n")[0])
