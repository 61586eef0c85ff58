"""`up`'s processes are killed, on SQLite; the fault run has PostgreSQL. A witness shows how often each step ran."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest
from redis import Redis

from sciencediscovery.home import redis_socket
from tests import sample
from tests.lab import Lab
from tests.programs import need

pytestmark = pytest.mark.xdist_group("faults")
CELERY = [sys.executable, "-m", "celery", "--quiet", "--app", "sciencediscovery.celery"]
ONE_REPLY = [f"--destination=measure@{socket.gethostname()}", "--timeout=60"]  # a broadcast waits out its timeout
STEPS = 2 * (1 + 1 + 10)  # on each side: quality, a warm-up, and the pairs up to the first look


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    # Without the sandbox, which would keep the steps from their witness file.
    return Lab(tmp_path_factory.mktemp("faults") / 'my "lab" $x 实验', SCIENCEDISCOVERY_SANDBOX="off").migrated()


@pytest.fixture(scope="module")
def lab_on_postgresql(postgres, tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("faults"), SCIENCEDISCOVERY_SANDBOX="off", DATABASE_URL=postgres())


@pytest.fixture(scope="class")
def server(lab):
    need("redis-server", "valkey-server")
    with lab.up() as server:
        yield server


class Witnessed:
    """A round that stops in its third pair until it is let go."""

    def __init__(self, lab, name, then="pass"):
        self.witness, self.gate = lab.folder / f"{name}.witness", lab.folder / f"{name}.gate"
        note = f"open({str(self.witness)!r}, 'a').write(sys.argv[1] + '\\n')"
        pause = f"while 'pair-3' in sys.argv[1] and not os.path.exists({str(self.gate)!r}): time.sleep(0.02)"
        self.which, solver = lab.start(name, baseline=sample.solver(10, note))
        solver.write_text(sample.solver(5, note, pause, f"if 'pair-3' in sys.argv[1]: {then}"))
        self.id = json.loads((self.which[1] / "campaign.json").read_text())["id"]

    def submit(self, lab):
        lab.run("campaign", "round", *self.which, "--no-wait")
        return self

    def steps(self):
        return self.witness.read_text().splitlines() if self.witness.exists() else []

    def reach_the_middle(self):
        sample.eventually(lambda: any("pair-3-side-1" in line for line in self.steps()))

    def assert_passed_once(self, server):
        reply = server.verdict(self.id)
        assert (reply["assessment"]["verdict"], reply["completedRounds"]) == ("PASS", 1)
        assert len(self.steps()) == len(set(self.steps())) == STEPS


def test_a_job_outlives_the_server_and_its_true_exit_code_is_read(lab):
    need("redis-server", "valkey-server")
    with lab.up() as server:
        round_ = Witnessed(lab, "stopped", then="sys.exit(7)").submit(lab)
        round_.reach_the_middle()
        pids = server.pids().values()
    assert (server.process.returncode, [pid for pid in pids if sample.is_alive(pid)]) == (0, [])
    round_.gate.touch()
    with lab.up() as server:
        assessment = server.verdict(round_.id)["assessment"]
        assert (assessment["verdict"], assessment["reason"]) == ("INCONCLUSIVE", "nonzero_exit")
        assert "pair-3-candidate exited with code 7" in assessment["message"]
        pids = server.pids().values()
        server.process.kill()
        sample.eventually(lambda: not any(map(sample.is_alive, pids)))


WRITER = """
import sys
from sciencediscovery import startup
startup.prepare()
from apps.ledger import requests
from apps.runners.running import executions
from apps.runners.models import Execution

def submit(name):
    executions.create(name, {}, runner="local", owner="crowd", stream="s", subject="s")
    return {"id": name}

for number in range(25):
    for name in (f"{sys.argv[1]}-{number}", f"shared-{number}"):
        requests.once("crowd", name, {}, lambda: submit(name))
        executions.abandon(Execution.objects.get(pk=name))
print(Execution.objects.filter(owner="crowd", state="ended").count())
"""


@pytest.mark.parametrize("which", ["lab", "lab_on_postgresql"])
def test_eight_processes_submit_and_cancel_at_once(which, request, tmp_path):
    env = request.getfixturevalue(which).env | {"SCIENCEDISCOVERY_HOME": str(tmp_path)}
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, str(n)], env=env, stdout=subprocess.PIPE) for n in range(8)
    ]
    counts = [writer.communicate()[0] for writer in writers]
    assert [writer.returncode for writer in writers] == [0] * 8
    assert max(map(int, counts)) == 8 * 25 + 25


EXPERIMENTS = """
import os
from apps.accounts.users import console_caller
from apps.experiments.lifecycle import by_hand, stop
from apps.experiments.arguments import ByHand
for n in range({count}):
    args = ["sh", "-c", "echo $SCIENCEDISCOVERY_RUN_ID >> ran; sleep 600"]
    given = ByHand(args=args, request_id=f"{{os.getpid()}}-{{n}}", directory="{folder}", group="crowd")
    stop.cancel(console_caller(), by_hand.submit_by_hand(console_caller(), given))
"""


def submit_and_cancel_experiments(server, tmp_path, pytestconfig):
    count = 25 if pytestconfig.getoption("--slow") else 3
    code = EXPERIMENTS.format(count=count, folder=tmp_path)
    crowd = [server.lab.spawn("manage", "shell", "-v0", "-c", code, stderr=subprocess.PIPE) for _ in range(8)]
    assert [process.communicate()[1] for process in crowd] == [""] * 8
    cancelled = "/api/experiments?group=crowd&status=cancelled&pageSize=1"
    sample.eventually(lambda: server.http.get(cancelled).json()["count"] == 8 * count, 120, pause=0.5)
    ran = (tmp_path / "ran").read_text().split()
    assert (len(ran), "Traceback" in server.log()) == (len(set(ran)), False)


@pytest.mark.slow
def test_eight_processes_submit_and_cancel_experiments_on_postgresql(lab_on_postgresql, tmp_path, pytestconfig):
    need("redis-server", "valkey-server")
    with lab_on_postgresql.up() as server:
        submit_and_cancel_experiments(server, tmp_path, pytestconfig)


class TestOneServer:
    """They share it, since starting one takes long. The last fills its log with tracebacks."""

    def test_doubled_messages_give_one_run(self, lab, server):
        round_ = Witnessed(lab, "doubled").submit(lab)
        attempt = server.status(round_.id)["pending"]["attemptId"]
        round_.gate.touch()
        flood = (
            "import time; from sciencediscovery.celery import app\n"
            f"for _ in range(200): app.send_task('campaigns.advance', [{attempt!r}]); time.sleep(0.02)"
        )
        subprocess.run([sys.executable, "-c", flood], env=lab.env, check=True)
        round_.assert_passed_once(server)
        project = server.http.get("/api/projects").json()["results"][0]["id"]
        events = server.http.get(f"/api/projects/{project}/events?pageSize=200").json()["results"]
        kinds = [event["kind"] for event in events if event["subject"] == round_.id]
        assert (kinds.count("attempt.settled"), kinds.count("execution.ended")) == (1, 2)

    def test_eight_processes_submit_and_cancel_experiments(self, server, tmp_path, pytestconfig):
        submit_and_cancel_experiments(server, tmp_path, pytestconfig)

    def test_killed_processes_are_replaced_and_no_step_runs_twice(self, lab, server):
        round_ = Witnessed(lab, "worker").submit(lab)
        round_.reach_the_middle()
        before = server.pids()
        for name in ("measure", "supervisor"):
            os.kill(before[name], signal.SIGKILL)
        round_.gate.touch()
        round_.assert_passed_once(server)
        assert all(server.pids()[name] != before[name] for name in ("measure", "supervisor"))

        # Redis loses the work that is queued in it: first emptied, then killed.
        redis = Redis(unix_socket_path=str(redis_socket(lab.home)))
        for name, lose in {
            "emptied": redis.flushall,
            "killed": lambda: os.kill(before["redis"], signal.SIGKILL),
        }.items():
            worker = server.pids()["measure"]
            subprocess.run([*CELERY, "control", *ONE_REPLY, "cancel_consumer", "measure"], env=lab.env, check=True)
            round_ = Witnessed(lab, name).submit(lab)
            sample.eventually(lambda: redis.llen("measure"))
            lose()
            os.kill(worker, signal.SIGKILL)
            round_.gate.touch()
            round_.assert_passed_once(server)
