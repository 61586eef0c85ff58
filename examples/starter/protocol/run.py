"""Run the workload once: run.py SEED RESULT_FILE [--whole]. This is the only process that imports the candidate."""

import hashlib
import json
import sys
from pathlib import Path

import cases


def fingerprint(outputs):
    """Small enough to keep for every timed run, and yet it cannot be had without doing the work."""
    sums, rest, ahead, weight = [0.0, 0.0], hashlib.sha256(), [outputs], 1.0
    while ahead:
        value = ahead.pop()
        if isinstance(value, (int, float)):
            weight = weight * 1.618 % 1 + 1  # so that the order counts
            sums[value < 0] += weight * value
        elif isinstance(value, dict):
            ahead.append(sorted(value.items()))
        elif isinstance(value, (list, tuple)):
            rest.update(b"[%d]" % len(value))
            ahead += value
        else:
            rest.update(json.dumps(value).encode())
    return [sums[0] - sums[1], 2 * sums[0] - sums[1], rest.hexdigest()]


outputs = [cases.run(case) for case in cases.inputs(int(sys.argv[1]))]
Path(sys.argv[2]).write_text(json.dumps({"outputs": outputs if "--whole" in sys.argv else fingerprint(outputs)}))
