"""A real server and Claude Code, and a real Slurm with accounting, which needs slurmdbd and MariaDB."""

import contextlib
import shutil
import subprocess
from pathlib import Path

import pytest

from tests import clis, sample
from tests.agents.live_agent_server import LiveAgentServer
from tests.agents.model import Call, found
from tests.programs import need
from tests.slurm import Slurm

pytestmark = [pytest.mark.isolated(install=clis.install), pytest.mark.installs, pytest.mark.slow]


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    need("slurmdbd"), need("mariadbd")
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)  # or it finds no IPv4
    with contextlib.closing(Slurm(tmp_path_factory.mktemp("cluster") / "slurm")) as cluster:
        cluster.start_munge()
        cluster.start_accounting()
        cluster.start()
        yield cluster


def researcher():
    yield
    args = ["--wrap", "until [ -e go ]; do sleep 0.1; done; echo loss 0.4; exit 7"]
    reply = yield Call("sii_submit_experiment", {"platform": "slurm", "args": args, "request_id": "r"})
    yield Call("sii_defer_task", {"experiment_ids": [found(r"exp_\w+", reply)], "context": "saved"})
    found(r'(?s)saved.*"exit_code": 7.*loss 0.4', (yield "Asleep."))
    yield Call("finish_task", {"summary": "It failed."})
    yield "Done."


def test_beat_wakes_a_real_agent(slurm, tmp_path):
    with LiveAgentServer(tmp_path, SLURM_CONF=str(slurm.config), SCIENCEEVOLVE_SII_REFRESH_MS="1000") as server:
        server.lab.run("platform", "set", "slurm", "outside_sandbox=true")
        server.profile("worker", "claude")
        server.until(task := server.task("study", researcher(), "worker"), "waiting", turns=1)
        Path(task["directory"], "go").touch()
        server.until(task, "completed", turns=2)


def test_accounting_tells_what_the_queue_and_the_records_no_longer_do(slurm, agent, api):
    api.patch("/api/platforms/slurm", {"settings": {"config": str(slurm.config)}})
    assert "with accounting" in api.post("/api/platforms/slurm/check").json()["checks"][0]["said"]
    wait = "until [ -e go ]; do sleep 0.1; done"
    array = agent.submit("slurm", ["-a", "0-2", "--wrap", f"{wait}; exit $SLURM_ARRAY_TASK_ID"], "array")
    held = agent.submit("slurm", ["--hold", "-a", "3-9:3", "--wrap", "true"], "held")
    with slurm.paused():
        lost = agent.submit("slurm", ["--wrap", f"{wait}; exit 7"], "lost")
    (agent.directory / "go").touch()
    sample.eventually(
        lambda: slurm.run("sacct", "-nXo", "State").count("FAILED") >= 3 and not slurm.run("squeue", "-htR")
    )
    slurm.forget()
    shutil.rmtree(agent.directory / ".sciencediscovery")
    ended = [agent.ended(reply)["experiment"] for reply in (lost, held, array)]
    assert (lost["submission"], ended[0]["exit_code"], ended[1]["status"]) == ("unknown", 7, "cancelled")
    assert [(group["indices"], group["exit_code"]) for group in ended[2]["elements"]] == [("0", 0), ("1", 1), ("2", 2)]
