"""Runs in the emulated Python: each .tflite file that the arguments name, between the sampler's marks."""

import os
import sys

try:
    from ai_edge_litert.interpreter import Interpreter
except ImportError:  # Armv7 has only the older package.
    from tflite_runtime.interpreter import Interpreter

for path in sys.argv[1:]:
    interpreter = Interpreter(path, num_threads=1)
    interpreter.allocate_tensors()
    interpreter.invoke()
    # Not through the Python method, whose checks are no part of the kernels.
    invoke = interpreter._interpreter.Invoke
    for step in (os.getppid, invoke, os.getppid, invoke, os.getppid):
        step()
os._exit(0)
