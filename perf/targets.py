import json
import statistics
import subprocess
import sys
import time

_missed = []


def report(line, met):
    print(line + ("" if met else "   MISSED"), flush=True)
    _missed.extend([line] * (not met))


def finish():
    sys.exit(1 if _missed else 0)


def in_shell(lab, call):
    """What a call of a function in perf.history gives."""
    script = f"import json; from perf import history; print(json.dumps(history.{call}))"
    return json.loads(subprocess.check_output([*lab.program, "manage", "shell", "-v0", "-c", script], env=lab.env))


def medians(calls, times):
    """In milliseconds. The calls take turns, so that each meets the same load."""
    rounds = [[_timed(call) for call in calls] for _ in range(times)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def _timed(call):
    began = time.perf_counter()
    call()
    return (time.perf_counter() - began) * 1000
