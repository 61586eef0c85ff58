"""Run the workload once: run.py SEED [OUTPUT_FILE]. This is the only process that imports the candidate."""

import json
import sys
from pathlib import Path

import cases

outputs = [cases.run(case) for case in cases.inputs(int(sys.argv[1]))]
if len(sys.argv) > 2:
    Path(sys.argv[2]).write_text(json.dumps(outputs))
