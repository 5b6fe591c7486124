"""The inner tensors of a run, which may be too large to hold all at once."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from tvmops.graph.tensors import Buffer, Tensor

BATCH_BYTES = 256 << 20

# Runs the network, and gives its outputs and the tensors that it is asked for.
Run = Callable[[Sequence[Tensor]], tuple[list[np.ndarray], Mapping[Tensor, np.ndarray]]]


class Batches(Mapping[Tensor, np.ndarray]):
    """Takes a run for each batch of tensors. `buffers` lists them in the order of their use, with where they lie."""

    def __init__(self, buffers: Mapping[Tensor, Buffer], run: Run) -> None:
        self._run, self._batch_of = run, dict[Tensor, list[Tensor]]()
        first = batch = list[Tensor]()
        held, size = set[Buffer](), 0
        for tensor, buffer in buffers.items():
            if buffer not in held:
                if batch and size + buffer.nbytes > BATCH_BYTES:
                    batch, held, size = [], set(), 0
                held.add(buffer)
                size += buffer.nbytes
            batch.append(tensor)
            self._batch_of[tensor] = batch
        self.dtypes: set[str] = set()  # of what the runs so far gave
        self._fetch(first)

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
