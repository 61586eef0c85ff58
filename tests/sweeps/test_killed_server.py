"""A sweep with pruning, on a real server that is killed in the middle of it."""

import contextlib
import os
import signal
import sys
from collections import Counter

import pytest

from tests import sample
from tests.lab import Lab
from tests.programs import need

pytestmark = pytest.mark.xdist_group("sweeps")

STEPS = 20
# Its loss at each step rises with x. With `hold`, a trial that must be pruned waits for that, however slow the server is.
TRAIN = f"""
import json, os, sys, time

x, name, pace = float(sys.argv[1]), sys.argv[2], sys.argv[3]
with open("started", "a") as file:
    print(name, file=file)
while name == "s-3" and not os.path.exists("killed"):
    time.sleep(0.05)
for step in range({STEPS}):
    with open(os.environ["SCIENCEDISCOVERY_METRICS"], "a") as file:
        print(json.dumps(dict(step=step, loss=x + 1 / (step + 1))), file=file)
    with open("steps", "a") as file:
        print(name, file=file)
    if pace != "hold":
        time.sleep(float(pace))
    elif step == 2 and name != "s-1" and x > float(open("first").read()):
        time.sleep(300)
if name == "s-1":
    open("first", "w").write(str(x))
"""


def kill(server):
    """The launcher first, or it would start the others again."""
    pids = server.pids().values()
    server.process.kill()
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    sample.eventually(lambda: not any(map(sample.is_alive, pids)))


def run_with_a_kill(tmp_path, pace, kill_after, *flags):
    need("redis-server", "valkey-server")
    lab, work = Lab(tmp_path / "lab"), tmp_path / "work"
    sample.write(work, {"train.py": TRAIN, "started": ""})
    if kill_after != 3:
        (work / "killed").touch()
    command = ["--", sys.executable, "-S", "train.py", "{param:x}", "{trial}", pace]
    given = ["--directory", work, "--group", "s", "--space", "x=float:0:1", "--metric", "loss", "--seed", 0, *flags]
    with lab.up() as server:
        sweep_id = lab.run("sweep", "start", *given, *command)["id"]
        sample.eventually(lambda: len((work / "started").read_text().split()) >= kill_after, 300)
        kill(server)
    (work / "killed").touch()
    with lab.up() as server:
        wait = {"ids": [sweep_id], "waitSeconds": 20}
        sample.eventually(lambda: server.http.post("/api/wait", json=wait).json()["done"], 600)
        report = server.http.get(f"/api/sweeps/{sweep_id}").json()
        assert "Traceback" not in server.log()
    names = [trial["name"] for trial in report["trials"]]
    assert (report["status"], sorted((work / "started").read_text().split())) == ("succeeded", sorted(names))
    steps = Counter((work / "steps").read_text().split())
    assert all(steps[trial["name"]] == STEPS for trial in report["trials"] if trial["status"] == "succeeded")
    return report, steps.total()


def test_a_sweep_goes_on_after_a_kill_and_runs_no_trial_twice(tmp_path):
    flags = ["--trials", 4, "--sampler", "random", "--pruner", "halving"]
    report, steps = run_with_a_kill(tmp_path, "hold", 3, *flags)
    assert (len(report["trials"]), report["counts"].keys()) == (4, {"succeeded", "pruned"})
    assert steps <= 4 * STEPS - (STEPS - 3)


@pytest.mark.slow
def test_forty_trials_with_pruning_survive_a_kill_and_take_fewer_steps(tmp_path):
    report, steps = run_with_a_kill(tmp_path, 0.5, 15, "--trials", 40, "--parallel", 4, "--pruner", "median")
    print(f"{report['counts']}: {steps} of {40 * STEPS} steps; the best loss is {report['best']['value']}")
    assert (len(report["trials"]), report["counts"].keys()) == (40, {"succeeded", "pruned"})
    assert steps < 0.9 * 40 * STEPS
    assert report["best"]["params"]["x"] == min(trial["params"]["x"] for trial in report["trials"])
