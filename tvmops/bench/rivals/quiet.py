"""Imports the rivals that would otherwise report their usage over the network."""

import os
import sys
from typing import Any


def import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


def import_openvino() -> Any:
    # Its model converter, which is not needed, reports as soon as it is imported.
    for module in ("openvino.tools.ovc", "openvino_telemetry"):
        sys.modules.setdefault(module, None)  # type: ignore[arg-type]
    import openvino

    return openvino
