"""Hold the predictions against the true curve, which no candidate sees: score.py IN RESULT."""

import json
import math
import sys
from pathlib import Path

truth = [2 * math.exp(-0.035 * step) * math.cos(0.22 * step) for step in range(61)]
try:
    error = math.dist(json.loads(Path(sys.argv[1], "predictions.json").read_text()), truth) / math.sqrt(len(truth))
except (OSError, ValueError, TypeError, OverflowError, RecursionError):
    error = math.nan
failure = {"status": "candidate_failure", "reason": "it did not save 61 finite predictions"}
Path(sys.argv[2]).write_text(json.dumps({"rmse": error} if error < 1e100 else failure))
