"""A tiny project whose metric is whatever its one file says, so that verdicts do not depend on this machine's speed."""

import sys
import textwrap
import time
from pathlib import Path

PROTOCOL = {
    "measure.py": """
        import sys, solver
        if hasattr(solver, "measuring"):
            solver.measuring()
        with open(sys.argv[1], "wb") as file:
            file.write(getattr(solver, "RESULT", b'{"score": %r}' % solver.SCORE))
    """,
    "quality.py": """
        import sys, solver
        with open(sys.argv[1], "wb") as file:
            file.write(getattr(solver, "QUALITY", b'{"passed": true}'))
    """,
}
SETTINGS = {
    "include": ["solver.py"],
    "measure_command": "{python} {protocol}/measure.py {result} {seed} {candidate} {baseline}",
    "quality_command": "{python} {protocol}/quality.py {result}",
    "metric_key": "score",
    "direction": "minimize",
    "python": sys.executable,
}
AS_A_TIME = {"metric_unit": "s", "allow_setup_cost": True}  # any other metric with a holdout needs a score command


def solver(score=10, *lines, measuring=None):
    text = "\n".join(["import os, sys, time", f"SCORE = {score}", *lines, ""])
    return text + (f"def measuring():\n{textwrap.indent(textwrap.dedent(measuring), '    ')}\n" if measuring else "")


def files():
    return {
        "repo/solver.py": solver(),
        **{f"protocol/{name}": textwrap.dedent(text) for name, text in PROTOCOL.items()},
    }


def write(folder, contents):
    for name, text in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def eventually(condition, seconds=60, pause=0.03):
    """The limit only ends a test that would hang; it is no speed target."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause)
    return result


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def processes_with(marker):
    """Ids of the live processes with this word in their command line."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [int(path.parent.name)] * (marker.encode() in path.read_bytes())
        except OSError:
            continue
    return found
