"""Judge the outputs that child processes saved. Never import the candidate here: it could rewrite the verdict."""

import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

TOLERANCE = 1e-9


class CandidateFailed(Exception):
    pass


def outputs_of(side, candidate, seed):
    """Run the workload on one side's copy."""
    search = os.environ["PYTHONPATH"].replace(candidate, side)
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "outputs.json")
        command = [sys.executable, str(Path(__file__).with_name("run.py")), seed, str(saved)]
        child = subprocess.run(command, cwd=side, env={**os.environ, "PYTHONPATH": search})
        if child.returncode != 0 or not saved.is_file():
            raise CandidateFailed(f"the workload ended with status {child.returncode} and no outputs")
        return json.loads(saved.read_text())


def agree(got, wanted):
    if isinstance(wanted, list):
        return isinstance(got, list) and len(got) == len(wanted) and all(map(agree, got, wanted))
    if isinstance(wanted, dict):
        return isinstance(got, dict) and got.keys() == wanted.keys() and all(agree(got[k], wanted[k]) for k in wanted)
    if isinstance(wanted, float) and isinstance(got, (int, float)):
        return math.isclose(got, wanted, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
    return got == wanted


def judge(candidate, baseline, seed):
    # If the baseline fails, so does this script: that blocks the campaign, and costs the candidate no round.
    wanted = outputs_of(baseline, candidate, seed)
    try:
        got = outputs_of(candidate, candidate, seed)
    except (CandidateFailed, ValueError) as error:
        return {"status": "candidate_failure", "reason": str(error)}
    return {"passed": True} if agree(got, wanted) else {"passed": False, "reason": "outputs differ from the baseline's"}


if __name__ == "__main__":
    *arguments, result = sys.argv[1:]
    Path(result).write_text(json.dumps(judge(*arguments)))
