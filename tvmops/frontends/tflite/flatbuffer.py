"""A model of the schema's objects as the bytes of a file."""

from typing import Any

import flatbuffers


def packed(model: Any) -> bytes:
    builder = flatbuffers.Builder(0)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
