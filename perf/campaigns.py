"""What a campaign costs besides its own commands. Exits with 1 when a target is missed."""

import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from apps.runners.daemon.sandboxing import sandbox
from perf.targets import finish, report
from tests import sample
from tests.lab import Lab

TRUE = shutil.which("true")
PAIRS, REPEATS = 100, 3
PROJECTS = {"small": (5, 5), "2,000 files, 20 MB": (2000, 25)}  # files of 10 kB, and the target in ms for each step
SANDBOX_MS = 10


def source(rng):
    return "".join(f'value_{line:03} = "{rng.randbytes(42).hex()}"\n' for line in range(101))


def start(lab, files, pairs, *flags):
    rng = random.Random(0)
    sample.write(lab.folder / "repo", {f"package_{n % 50}/module_{n}.py": source(rng) for n in range(files)})
    quality = """sh -c 'echo "{\\"passed\\": true}" > "$0"' {result}"""
    commands = ("--measure-command", TRUE, "--quality-command", quality, "--repetitions", pairs, "--warmups", 0)
    # No gain reaches this gate, so no round goes head to head.
    where = ("--directory", "campaign", "--repo", "repo", "--include", ".", "--min-improvement-pct", 99)
    lab.run("campaign", "start", *where, *commands, *flags)


def one_round(lab):
    """The blocks that it ran, and the seconds that the whole command took."""
    began = time.perf_counter()
    reply = lab.run("campaign", "round", "--directory", "campaign", "--again")
    seconds = time.perf_counter() - began
    execution = Path(reply["assessment"]["evidence"]["path"]).with_name("execution.json")
    return json.loads(execution.read_text())["blocks"], seconds


def seconds_of(command, **options):
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)
    return time.perf_counter() - began


def per_step(folder):
    print("Overhead for each step within a block, over a bare subprocess loop")
    runs = 2 * PAIRS
    for name, (files, target) in PROJECTS.items():
        for mode in ("off", "required")[: 1 if sandbox.problem(str(folder)) else 2]:
            lab = Lab(folder / f"steps-{files}-{mode}", SCIENCEDISCOVERY_SANDBOX=mode)
            start(lab, files, PAIRS)
            overheads, set_ups = [], []
            for _ in range(REPEATS):
                bare = sum(seconds_of([TRUE]) for _ in range(runs)) / runs
                blocks, whole = one_round(lab)
                pairs = [block for block in blocks if block["steps"][0]["phase"] == "pair"]
                in_blocks = sum(block["ending"]["seconds"] for block in pairs)
                overheads.append(1000 * (in_blocks / runs - bare))
                set_ups.append((blocks[0]["ending"]["seconds"], whole - in_blocks - blocks[0]["ending"]["seconds"]))
            overhead, limit = statistics.median(overheads), target + SANDBOX_MS * (mode != "off")
            set_up, rest = (statistics.median(column) for column in zip(*set_ups, strict=True))
            what = f"{name}, {'no sandbox' if mode == 'off' else 'sandbox'}"
            once = f"once in an attempt: set-up {set_up:.1f} s, and {rest:.1f} s outside its blocks"
            report(f"  {what:32} {overhead:5.1f} ms (at most {limit}); {once}", overhead <= limit)
    if shutil.which("hyperfine"):
        whole = seconds_of(["hyperfine", "-N", "--runs", str(10 * runs), TRUE], stderr=subprocess.DEVNULL)
        print(
            f"  for one run of `true`: the bare loop takes {1000 * bare:.2f} ms, hyperfine {100 * whole / runs:.2f} ms"
        )
    else:
        print("  hyperfine is not installed, so it is not compared")


def stored(*folders):
    """Hard links count once."""
    files = [path.lstat() for folder in folders for path in folder.rglob("*") if path.is_file()]
    return sum({status.st_ino: status.st_size for status in files}.values())


def storage(folder):
    print("Stored by a round of 10 pairs on the 20 MB project")
    lab = Lab(folder / "storage")
    start(lab, 2000, 10)
    places = {"evidence": lab.home / "evidence", "campaign folder": lab.folder / "campaign", "all": lab.folder}
    growth = []
    for text in (None, None, source(random.Random(1))):  # the first also makes what later rounds share
        if text:
            (lab.folder / "repo/package_7/module_7.py").write_text(text)
        before = {name: stored(place) for name, place in places.items()}
        one_round(lab)
        growth.append({name: stored(place) - before[name] for name, place in places.items()})
    for name in places:
        records, extra = growth[1][name], growth[2][name] - growth[1][name]
        line = (
            f"  {name:16} {records / 1000:4.0f} kB of records, and {extra / len(text):.1f} times the changed 10 kB file"
        )
        report(line, name == "all" or extra <= 1.5 * len(text))
    return lab


def status(folder, large):
    print('`campaign status`, as a multiple of `python -c "import django.db.models"` (at most 4)')
    lab = Lab(folder / "status")
    start(lab, 5, 1, "--rounds", 100)

    def compare(what, lab):
        ours, theirs = [], []
        for _ in range(15):
            ours.append(
                seconds_of([*lab.program, "campaign", "status", "--directory", "campaign"], env=lab.env, cwd=lab.folder)
            )
            theirs.append(seconds_of([sys.executable, "-c", "import django.db.models"], env=lab.env))
        ratio = statistics.median(ours) / statistics.median(theirs)
        report(f"  {what:20} {ratio:.1f} ({statistics.median(ours):.2f} s)", ratio <= 4)

    compare("no rounds", lab)
    for _ in range(100):
        one_round(lab)
    compare("100 rounds", lab)
    compare("2,000 files", large)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        per_step(Path(temporary))
        if "--steps-only" not in sys.argv:
            status(Path(temporary), storage(Path(temporary)))
    finish()
