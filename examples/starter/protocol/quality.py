"""Judge the outputs that child processes saved. Never import the candidate here: it could rewrite the verdict."""

import contextlib
import ctypes
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

TOLERANCE = 1e-9
PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER = 4, 36


class CandidateFailed(Exception):
    pass


def end_descendants():
    """Whatever the candidate left running could rewrite the verdict. Orphans fall to this process, see below."""
    with contextlib.suppress(ChildProcessError):
        while True:
            for stat in Path("/proc").glob("[0-9]*/stat"):
                with contextlib.suppress(OSError):
                    if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(stat.parent.name), signal.SIGKILL)
            os.waitpid(-1, os.WNOHANG)


def outputs_of(side, candidate, seed):
    """Run the workload on one side's copy."""
    search = os.environ["PYTHONPATH"].replace(candidate, side)
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "outputs.json")
        command = [sys.executable, str(Path(__file__).with_name("run.py")), seed, str(saved), "--whole"]
        child = subprocess.run(command, cwd=side, env={**os.environ, "PYTHONPATH": search})
        end_descendants()
        if child.returncode < 0:  # perhaps for want of memory, or by a device's fault, which must cost no round
            sys.exit(f"The workload was killed by signal {-child.returncode}.")
        if child.returncode != 0 or not saved.is_file():
            raise CandidateFailed(f"the workload ended with status {child.returncode} and no outputs")
        return json.loads(saved.read_text())["outputs"]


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
    except (CandidateFailed, ValueError, LookupError, TypeError) as error:
        return {"status": "candidate_failure", "reason": str(error)}
    return {"passed": True} if agree(got, wanted) else {"passed": False, "reason": "outputs differ from the baseline's"}


if __name__ == "__main__":
    *arguments, result = sys.argv[1:]
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)  # no child can read or write this process's memory
    verdict = json.dumps(judge(*arguments))
    Path(result).unlink(missing_ok=True)
    Path(result).write_text(verdict)
