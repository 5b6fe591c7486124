"""The last step of gpu_hardware.py, which copies this beside its bundles: sanitize.py RESULTS.json SECONDS.

The results hold what each of compute-sanitizer's tools found, which is nothing if all is well. A run goes on with the
tools that the last one did not finish.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TOOLS = ("memcheck", "racecheck", "synccheck", "initcheck")
STEPS_LEFT = 3  # a bundle's exit status
# The sanitizer now and then loses track of a process, and then gives no summary.
LOST_TRACK = "couldn't find exit code"


def main(results, seconds):
    found, deadline = json.loads(results.read_text()) if results.exists() else {}, time.monotonic() + seconds
    for tool in (tool for tool in TOOLS if found.get(tool, "not run") == "not run"):
        with tempfile.TemporaryDirectory() as folder:
            sanitizer = ["compute-sanitizer", "--tool", tool, "--target-processes", "all"]
            bundle = [sys.executable, "sanitize.pyz", f"{folder}/results", f"--seconds={deadline - time.monotonic()}"]
            done = subprocess.run([*sanitizer, *bundle], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        is_clean = set(re.findall(r"SUMMARY: (\d+)", done.stdout)) == {"0"}
        verdicts = {0: "", STEPS_LEFT: "not run"} if is_clean else {}
        if LOST_TRACK in done.stdout:
            verdicts = {done.returncode: "not run"}
        found = (
            dict.fromkeys(TOOLS, "not run") | found | {tool: verdicts.get(done.returncode, done.stdout[-20000:] or "?")}
        )
        results.write_text(json.dumps(found, indent=1))
        print(f"{tool}: {found[tool] or 'passed'}", flush=True)
    return any(found.values())


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), float(sys.argv[2])))
