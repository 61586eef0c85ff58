"""Run a workload under py-spy or perf, and write its samples as JSON. `rules/profiling.py` reads that.

Usage: profiler.py RESULT auto|py-spy|perf PY_SPY -- COMMAND...
"""

from __future__ import annotations

import collections
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from typing import Any, Counter, Tuple

Function = Tuple[str, str]  # its name and its file
Stacks = Counter[Tuple[Function, ...]]
Lines = Counter[Tuple[str, str, int]]

# A short workload is run again until it has given enough samples.
ENOUGH_SAMPLES, ENOUGH_SECONDS = 500, 5
MAX_RESULT_BYTES, MAX_DEPTH, MAX_LINES = 900_000, 200, 50
_PYTHON = re.compile(r"python[0-9.]*t?$")
_PY_SPY_FRAME = re.compile(r"(.*?) \((.*?)(?::(\d+))?\)$")
_PERF_FRAME = re.compile(r"\s*[0-9a-f]+ (.*?) \((.*)\)$")
_PERF_LINE = re.compile(r"\s*[\d.]+%\s+(\d+)\s+(\S+):(\d+)\s+\[.\] (.*?)\s*$")


class Failed(Exception):
    pass


def main(result: str, profiler: str, py_spy: str, _: str, *command: str) -> None:
    if profiler == "auto":
        profiler = "py-spy" if _is_python(command[0]) else "perf"
    program = py_spy if profiler == "py-spy" and os.path.exists(py_spy) else shutil.which(profiler)
    stacks: Stacks = collections.Counter()
    lines: Lines = collections.Counter()
    problem, began = "", time.monotonic()
    try:
        if not program:
            raise Failed(f"{profiler} is not installed on this Runner. Put it on the PATH, and start a new campaign.")
        while sum(stacks.values()) < ENOUGH_SAMPLES and time.monotonic() - began < ENOUGH_SECONDS:
            with tempfile.TemporaryDirectory() as scratch:
                sample = _with_py_spy if profiler == "py-spy" else _with_perf
                problem = sample(program, list(command), f"{scratch}/samples", stacks, lines)
    except (Failed, OSError) as failure:
        problem = str(failure)
    with open(result, "w") as file:
        file.write(_encoded(profiler, stacks, lines, problem))


def _is_python(program: str) -> bool:
    path = shutil.which(program) or program
    if _PYTHON.match(os.path.basename(path)):
        return True
    try:
        with open(path, "rb") as file:
            start = file.read(300)
    except OSError:
        return False
    return start.startswith(b"#!") and b"python" in start


def _with_py_spy(program: str, command: list[str], output: str, stacks: Stacks, lines: Lines) -> str:
    """Add one run's samples. Gives the reason if it had none, which a very short run can cause."""
    options = ["--format", "raw", "--rate", "250", "--subprocesses", "--full-filenames", "--output", output]
    said = _run([program, "record", *options, "--", *command]).stderr
    if not os.path.exists(output):
        return (
            f"py-spy took no sample. It needs a Python workload of at least 0.1 s, and ptrace. It said: {said[-500:]}"
        )
    with open(output, errors="replace") as file:
        for row in file:
            stack, _, count = row.strip().rpartition(" ")
            # A process is named by its command line, which can hold semicolons and brackets.
            found = map(_PY_SPY_FRAME.match, re.sub(r'^process \d+:".*"(;|$)', "", stack).split(";"))
            frames = _without_importlib([(one[1], _short(one[2]), int(one[3] or 0)) for one in found if one])
            if frames and count.isdigit():
                stacks[tuple(frame[:2] for frame in frames[-MAX_DEPTH:])] += int(count)
                lines[frames[-1]] += int(count)
    return ""


def _without_importlib(frames: list[tuple[str, str, int]]) -> list[tuple[str, str, int]]:
    """Each import adds six frames of Python's own, which say nothing. Their own time is kept, as `import`."""
    kept = [frame for frame in frames if not frame[1].startswith("<frozen importlib")]
    return kept if frames[-1:] == kept[-1:] else [*kept, ("import", "importlib", 0)]


def _with_perf(program: str, command: list[str], output: str, stacks: Stacks, lines: Lines) -> str:
    # Optimised code has no frame pointers, so its callers need a copy of the stack, which not every kernel gives.
    for callers in ("dwarf,8192", "fp"):
        options = ["-e", "cpu-clock:u", "-F", "499", "--call-graph", callers, "--user-callchains", "--max-size", "200M"]
        said = _run([program, "record", *options, "-N", "-o", output, "--", *command]).stderr
        if os.path.exists(output) and os.path.getsize(output):
            break
    else:
        raise Failed(f"perf does not work here. It needs kernel.perf_event_paranoid of 2 or less: {said[:500]}")
    for sample in _run([program, "script", "-i", output, "--no-inline", "-F", "ip,sym,dso"]).stdout.split("\n\n"):
        frames = [(frame[1], _short(frame[2])) for frame in map(_PERF_FRAME.match, sample.splitlines()) if frame]
        if frames:
            stacks[tuple(reversed(frames[:MAX_DEPTH]))] += 1
    by_line = ["--stdio", "-n", "-q", "--no-children", "--no-inline", "-g", "none", "--sort", "srcline,sym"]
    for row in map(_PERF_LINE.match, _run([program, "report", "-i", output, *by_line]).stdout.splitlines()):
        if row and row[3] != "0":
            lines[row[4], _short(row[2]), int(row[3])] += int(row[1])
    return "perf took no sample. The workload may be too short, or may only wait."


def _run(argv: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(argv, capture_output=True, text=True, errors="replace")


def _short(path: str) -> str:
    """A path from the copy's top, or else from the folder of packages that holds it."""
    if path.startswith(f"{os.getcwd()}/"):
        return os.path.relpath(path)
    return re.sub(r"^/.*/(site-packages|dist-packages|python[0-9.]+|trees)/|^/.*/", "", path)


def _encoded(profiler: str, stacks: Stacks, lines: Lines, problem: str) -> str:
    """The result. While it is too large, the stacks lose their outer frames."""
    depth = MAX_DEPTH
    while True:
        index: dict[Function, int] = {}
        cut: Counter[tuple[int, ...]] = collections.Counter()
        for stack, count in stacks.items():
            cut[tuple(index.setdefault((name[:200], file[-200:]), len(index)) for name, file in stack[-depth:])] += (
                count
            )
        hottest = [[*line, count] for line, count in lines.most_common(MAX_LINES)]
        whole: dict[str, Any] = {"functions": list(index), "stacks": list(cut.items()), "lines": hottest}
        text = json.dumps({"profiler": profiler, "problem": problem, **whole}, separators=(",", ":"))
        if len(text) <= MAX_RESULT_BYTES or depth == 1:
            return text
        depth //= 2


if __name__ == "__main__":
    main(*sys.argv[1:])
