"""An ONNX node, as its handler sees it."""

import dataclasses
from collections.abc import Callable
from typing import Any

from tvmops.frontends.source_node import SourceNode
from tvmops.frontends.values import Operand, Value


@dataclasses.dataclass
class OnnxNode(SourceNode):
    opset: int
    output_count: int

    @property
    def is_raw(self) -> bool:
        return bool(self.raw)

    def setting(self, name: str, position: int, default: Any = None) -> Any:
        """What was an attribute in older opsets, and is an input in newer ones."""
        constant = self.optional_constant(position, name)
        if constant is None:
            return self.attributes.get(name, default)
        return (constant.data if constant.scale is None else constant.real).tolist()


Handler = Callable[[OnnxNode], Operand | list[Value]]
