"""A sweep with pruning, on a real server that is killed in the middle of it."""

import sys
from collections import Counter

import pytest

from tests import sample
from tests.lab import Lab
from tests.programs import need

pytestmark = pytest.mark.xdist_group("sweeps")

STEPS = 20
# Its loss rises with x. With the pace `hold`, all trials but the first are bad, and wait until they are pruned.
TRAIN = f"""
import json, os, sys, time

x, name, pace = float(sys.argv[1]), sys.argv[2], sys.argv[3]
with open("started", "a") as file:
    print(name, file=file)
while pace == "hold" and name == "s-3" and not os.path.exists("killed"):
    time.sleep(0.05)
if pace == "hold":
    x = 0 if name == "s-1" else 9
for step in range({STEPS}):
    with open(os.environ["SCIENCEDISCOVERY_METRICS"], "a") as file:
        print(json.dumps(dict(step=step, loss=x + 1 / (step + 1))), file=file)
    with open("steps", "a") as file:
        print(name, file=file)
    if pace != "hold":
        time.sleep(float(pace))
    elif step == 2 and x == 9:
        time.sleep(300)
"""


class Study:
    def __init__(self, tmp_path):
        need("redis-server", "valkey-server")
        self.lab, self.work = Lab(tmp_path / "lab"), tmp_path / "work"
        sample.write(self.work, {"train.py": TRAIN, "started": ""})

    def lines(self, name):
        return (self.work / name).read_text().split()

    def start_and_kill(self, pace, *flags, after_trials):
        command = ["--", sys.executable, "-S", "train.py", "{param:x}", "{trial}", pace]
        given = ["--directory", self.work, "--group", "s", "--space", "x=float:0:1", "--metric", "loss", "--seed", 0]
        with self.lab.up() as server:
            sweep_id = self.lab.run("sweep", "start", *given, *flags, *command)["id"]
            sample.eventually(lambda: len(self.lines("started")) >= after_trials, 300)
            pids = server.pids().values()
            server.process.kill()  # the kernel then kills its processes
            sample.eventually(lambda: not any(map(sample.is_alive, pids)))
        (self.work / "killed").touch()
        return sweep_id

    def steps_of(self, statuses):
        """How many were taken in all. Each trial began once, and one that succeeded took all its steps."""
        steps = Counter(self.lines("steps"))
        assert sorted(self.lines("started")) == sorted(statuses)
        assert all(steps[name] == STEPS for name, status in statuses.items() if status == "succeeded")
        return steps.total()


def test_after_a_kill_another_process_takes_the_sweep_over_and_runs_no_trial_twice(tmp_path):
    study = Study(tmp_path)
    sweep_id = study.start_and_kill("hold", "--trials", 3, "--pruner", "halving", after_trials=3)
    (result,) = study.lab.run("wait", sweep_id)["results"]
    statuses = {name: status for name, _, status, *_ in result["facts"]["rows"]}
    assert statuses == {"s-1": "succeeded", "s-2": "pruned", "s-3": "pruned"}
    assert study.steps_of(statuses) <= STEPS + 2 * 3


@pytest.mark.slow
def test_forty_trials_with_pruning_survive_a_restart_and_take_fewer_steps(tmp_path):
    study = Study(tmp_path)
    sweep_id = study.start_and_kill(0.5, "--trials", 40, "--parallel", 4, "--pruner", "median", after_trials=15)
    with study.lab.up() as server:
        wait = {"ids": [sweep_id], "waitSeconds": 20}
        sample.eventually(lambda: server.http.post("/api/wait", json=wait).json()["done"], 600)
        report = server.http.get(f"/api/sweeps/{sweep_id}").json()
        assert "Traceback" not in server.log()
    steps = study.steps_of({trial["name"]: trial["status"] for trial in report["trials"]})
    print(f"{report['counts']}: {steps} of {40 * STEPS} steps. The best loss is {report['best']['value']:.4f}.")
    assert (len(report["trials"]), report["counts"].keys()) == (40, {"succeeded", "pruned"})
    assert steps < 40 * STEPS
    assert report["best"]["params"]["x"] == min(trial["params"]["x"] for trial in report["trials"])
