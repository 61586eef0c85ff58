"""What polling costs: `python -m perf.platforms [slurm] [inspire]`. Exits with 1 if a target is missed."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from perf.targets import finish, report
from tests import inspire, isolation, sample
from tests.lab import Lab

ROOT = Path(__file__).resolve().parent.parent
PERIOD, MANY, FEW, CHANGES, INSPIRE_JOBS = 30, 10_000, 2000, 100, 100
# Jobs up to the number in the file `ended` have completed. With the file `down`, the controller does not answer.
SQUEUE = """#!/usr/bin/python3
import os, sys
os.chdir(os.path.dirname(__file__))
print(file=open("calls", "a"))
if os.path.exists("down"):
    sys.exit("slurm_load_jobs error: Unable to contact slurm controller (connect failure)")
ended = int(open("ended").read())
for job in map(int, sys.argv[-1].removeprefix("--jobs=").split(",")):
    state = "COMPLETED" if job <= ended else "RUNNING"
    print(f"{job}|N/A|{state}|0|1|1700000000|1700000060|1|1|1|cpu=1,node=1|N/A|N/A|N/A|None|n{job}|job.sh")
"""


def lines(path):
    return len(path.read_text().splitlines()) if path.exists() else 0


def a_cluster(folder, count):
    lab = Lab(folder)
    (folder / "squeue").write_text(SQUEUE)
    (folder / "squeue").chmod(0o755)
    (folder / "ended").write_text("0")
    lab.run("platform", "set", "slurm", f"programs={folder}")
    step(lab, "seed", count)
    return lab


def step(lab, *words):
    """In a process of its own, so that its peak memory is that of this step."""
    (lab.folder / "calls").write_text("")
    printed = subprocess.check_output([sys.executable, "-m", "perf.one_round", *map(str, words)], env=lab.env, cwd=ROOT)
    return json.loads(printed) | {"calls": lines(lab.folder / "calls")}


def slurm(folder):
    small, large = a_cluster(folder / "small", FEW), a_cluster(folder / "large", MANY)
    few, many = step(small, "poll"), step(large, "poll")
    said = "{seconds:.1f} s, {calls} calls, {queries} queries, peak {peak_mb:.0f} MB".format_map
    report(f"{FEW:,} live: {said(few)}", True)
    met = many["calls"] <= MANY / 1000 and many["queries"] <= few["queries"] * MANY / FEW and many["seconds"] < PERIOD
    report(f"{MANY:,} live: {said(many)} (targets: {PERIOD} s, {MANY // 1000} calls)", met)
    report(
        f"Peak memory grows {many['peak_mb'] / few['peak_mb']:.2f} times (target 1.2)",
        many["peak_mb"] < 1.2 * few["peak_mb"],
    )

    for lab in (small, large):
        (lab.folder / "ended").write_text(str(CHANGES))
    report(f"{CHANGES} of {FEW:,} end: {said(step(small, 'poll'))}", True)
    ends = step(large, "poll")
    each = (ends["queries"] - many["queries"]) / CHANGES, (ends["seconds"] - many["seconds"]) / CHANGES * 1000
    report(
        f"{CHANGES} of {MANY:,} end: {said(ends)}; each {each[0]:.0f} queries, {each[1]:.0f} ms",
        ends["seconds"] < PERIOD,
    )
    (large.folder / "down").touch()
    for failure in (1, 2, 3):
        down = step(large, "poll")
        report(
            f"The controller is down, failure {failure}: {said(down)}", down["calls"] == 1 and down["seconds"] < PERIOD
        )
    (large.folder / "down").unlink()
    report(f"It is back: {said(back := step(large, 'poll'))}", back["seconds"] < PERIOD)

    with large.up() as server:
        rounds = watch(server, "slurm", large.folder / "calls")
    seconds, calls = max(seconds for seconds, _ in rounds), max(calls for _, calls in rounds)
    report(
        f"Under beat, the slowest of {len(rounds)} periods: {seconds:.1f} s, {calls} calls",
        seconds < PERIOD and calls <= 10,
    )


def watch(server, platform, calls, each=lambda number: None):
    """For each of three periods, how long its last round took, and the calls in all of it."""

    def account():
        return server.http.get(f"/api/platforms/{platform}").json()["accounts"][0]

    seen = account()["polledAt"]
    sample.eventually(lambda: account()["polledAt"] != seen, 2 * PERIOD, pause=0.5)
    time.sleep(PERIOD / 2)
    rounds = []
    for number in range(3):
        each(number)
        before = lines(calls)
        time.sleep(PERIOD)
        rounds.append((account()["pollSeconds"], lines(calls) - before))
    return rounds


def inspire_jobs(folder):
    """The real server and CLI 7. The jobs are submitted over minutes, among 300 older ones."""
    isolation.require()
    (counted := folder / "inspire").write_text(
        f'#!/bin/sh\necho >> {folder}/calls\nexec {inspire.program("7.1.14")} "$@"\n'
    )
    counted.chmod(0o755)
    with inspire.Service(Path.home()) as service, Lab(folder, SCIENCEEVOLVE_INSPIRE_BIN=str(counted)).up() as server:
        for number in range(300):
            service.add("job", f"old{number}", "SUCCEEDED")
        names = [f"{letter}{number}" for letter in "ab" for number in range(INSPIRE_JOBS // 2)]
        for name in names:
            reply = server.http.post(
                "/api/experiments", json={"platform": "inspire", "args": inspire.create("job", name)}
            )
            assert reply.json()["submission"] == "confirmed", reply.text
        states = ["QUEUING", "RUNNING", "FAILED"]
        rounds = watch(server, "inspire", folder / "calls", lambda n: [service.set(name, states[n]) for name in names])
        assert server.http.get("/api/experiments?status=failed").json()["count"] == INSPIRE_JOBS
    for what, (seconds, calls) in zip(("wait", "start", "fail"), rounds, strict=True):
        report(
            f"{INSPIRE_JOBS} Inspire jobs {what}: {calls} calls in the period (target 5), {seconds:.1f} s",
            0 < calls <= 5,
        )


def main(parts):
    with tempfile.TemporaryDirectory() as folder:
        if isolation.INSIDE in os.environ:
            inspire_jobs(Path(folder))
            finish()
        if "slurm" in parts:
            slurm(Path(folder))
        if "inspire" in parts:
            inspire.install()
            argv = isolation.command(sys.executable, "-m", "perf.platforms", home=folder)
            report("Inspire, in all", subprocess.run(argv, cwd=ROOT).returncode == 0)
    finish()


if __name__ == "__main__":
    main(sys.argv[1:] or ["slurm", "inspire"])
