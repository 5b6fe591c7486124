"""The inner tensors of a run, which may be too large to hold all at once."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from tvmops.graph.tensors import Buffer, Tensor

BATCH_BYTES = 256 << 20

# Runs the network, and gives its outputs and the tensors that it is asked for.
Run = Callable[[Sequence[Tensor]], tuple[list[np.ndarray], Mapping[Tensor, np.ndarray]]]


def in_batches(buffers: Mapping[Tensor, Buffer]) -> list[list[Tensor]]:
    """`buffers` lists tensors in the order of their use, with where they lie. There is always a first batch."""
    batches: list[list[Tensor]] = [[]]
    held, size = set[Buffer](), 0
    for tensor, buffer in buffers.items():
        if buffer not in held:
            if batches[-1] and size + buffer.nbytes > BATCH_BYTES:
                batches.append([])
                held, size = set(), 0
            held.add(buffer)
            size += buffer.nbytes
        batches[-1].append(tensor)
    return batches


class Batches(Mapping[Tensor, np.ndarray]):
    """Takes a run for each of `in_batches(buffers)`."""

    def __init__(self, buffers: Mapping[Tensor, Buffer], run: Run) -> None:
        batches = in_batches(buffers)
        self._run, self._batch_of = run, {tensor: batch for batch in batches for tensor in batch}
        self.dtypes: set[str] = set()  # of what the runs so far gave
        self._fetch(batches[0])

    def _fetch(self, batch: list[Tensor]) -> None:
        self._arrays: Mapping[Tensor, np.ndarray] = {}
        self.outputs, self._arrays = self._run(batch)
        self.dtypes |= {array.dtype.name for array in (*self.outputs, *self._arrays.values())}

    def __getitem__(self, tensor: Tensor) -> np.ndarray:
        if tensor not in self._arrays:
            self._fetch(self._batch_of[tensor])
        return self._arrays[tensor].astype(tensor.dtype, copy=False)

    def __contains__(self, tensor: object) -> bool:
        return tensor in self._batch_of

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._batch_of)

    def __len__(self) -> int:
        return len(self._batch_of)
