"""Fit the candidate to a seeded draw of the samples, which are synthetic, and save its predictions: run.py SEED OUT."""

import json
import random
import sys
from pathlib import Path

from candidate import fit

xs, ys = zip(*random.Random(int(sys.argv[1])).sample(json.loads(Path("samples.json").read_text()), 120))
predict = fit(list(xs), list(ys))
Path(sys.argv[2], "predictions.json").write_text(json.dumps([float(predict(step / 10)) for step in range(61)]))
