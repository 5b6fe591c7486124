"""The configs of the GPU algorithms. Nothing here imports TVM."""

from tvmops.schedules.cpu.spaces.base import Space
from tvmops.schedules.gpu.spaces.dense import GemmSpace, TensorSpace, TiledSpace
from tvmops.schedules.gpu.spaces.depthwise import DepthwiseSpace
from tvmops.schedules.gpu.spaces.streaming import GatherSpace, ReduceSpace

GPU_SPACES: tuple[type[Space], ...] = (TiledSpace, GemmSpace, TensorSpace, DepthwiseSpace, ReduceSpace, GatherSpace)
