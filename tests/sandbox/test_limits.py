"""No job can starve the lab, and each says what happened to it."""

import sys
from datetime import timedelta

import pytest
from django.db.models import F

from apps.campaigns.models import Campaign
from apps.errors import Invalid
from apps.experiments.arguments import Wants
from apps.projects import selection
from apps.runners.models import Execution
from tests import sample
from tests.campaign_driver import CampaignDriver, outcome

GREEDY = """
import os, time
print("loading", flush=True)
os.fork()
kept = bytearray(b"x") * 70_000_000
time.sleep(60)
"""
SHARING = """
import os, time
kept = bytearray(b"x") * 60_000_000
for _ in range(4):
    if not os.fork():
        time.sleep(0.5), os._exit(0)
for _ in range(4):
    os.wait()
"""


@pytest.mark.parametrize("runner", ["local", "box"])
def test_a_job_is_held_to_its_memory(either_way, team, request, runner):
    """Over SSH the account may make no cgroup, so the tree is watched."""
    if runner == "box":
        selection.select(team.console, team.project, [request.getfixturevalue("box").id])

    def run(script):
        return team.post("", args=["/usr/bin/python3", "-c", script], memory="100M", runner=runner)

    killed = run(GREEDY)
    assert [killed[key] for key in ("status", "exitCode", "output")] == ["failed", 137, "loading\n"]
    assert killed["problem"] == "It ran out of memory, and was killed: it asked for 100 MB."
    assert run(SHARING)["status"] == "succeeded"


def test_an_experiments_facts_say_that_it_ran_out_of_memory_or_left_a_child(sandboxed, agent):
    greedy = agent.submit("runner", ["/usr/bin/python3", "-c", GREEDY], "greedy", memory="0.1 GB")
    record = agent.ended(greedy)["experiment"]
    assert (record["status"], "ran out of memory" in record["problem"]) == ("failed", True)
    record = agent.ended(agent.shell("sleep 300 &"))["experiment"]
    assert (record["status"], "left a process running (sleep)" in record["problem"]) == ("succeeded", True)
    assert agent.shell("true", "huge", memory="900 TB")["code"] == "runner_too_small"


@pytest.mark.parametrize(("typed", "size"), [("4G", 4e9), ("4 gb", 4e9), ("1.5GiB", 1.5 * 2**30), (" 512m ", 512e6)])
def test_memory_is_read_as_people_type_it(typed, size):
    assert Wants.parse({"memory": typed}).memory == size


@pytest.mark.parametrize("typed", [4, "4096", "-1G", "lots", "4,5G", True, 1e400, [], "9" * 500])
def test_a_size_that_is_not_clear_is_refused(typed):
    with pytest.raises(Invalid, match="512M"):
        Wants.parse({"memory": typed})


def test_a_waiting_round_holds_up_no_other_project_and_uses_none_of_its_time(sandboxed, team, team_of):
    gate = team.session.workspace / "go"
    team.post("touch up; until test -e go; do sleep 0.05; done", waitSeconds=0)
    sample.eventually((team.session.workspace / "up").exists)
    campaign_driver = CampaignDriver(team.session.workspace / "bench", team.editor)
    campaign_driver.start(session=team.session.id, max_minutes=10, python=sys.executable)
    attempt = campaign_driver.edit(5).submit()
    sample.eventually(
        lambda: (
            campaign_driver.advance(attempt)
            or "needs the machine to itself" in campaign_driver.status().pending.progress
        )
    )

    assert team_of("bob").shell("echo ran") == "ran\n"
    for rows in (Campaign.objects, Execution.objects.filter(owner=attempt.id)):
        rows.update(created_at=F("created_at") - timedelta(hours=1))
    assert campaign_driver.status().remaining_seconds > 500
    gate.touch()
    reply = campaign_driver.finish(attempt)
    assert (outcome(reply), reply.next_action, reply.remaining_seconds > 500) == (("PASS", "gate_met"), "round", True)


def test_a_queued_experiment_and_a_queued_command_say_what_they_wait_for(sandboxed, agent, team, api):
    cpus = api.get("/api/runners").json()["results"][0]["machine"]["cpus"]
    first = agent.shell("until test -e go; do sleep 0.05; done", "first", cpus=cpus)
    agent.until(first, lambda record: record["status"] == "running")
    second = agent.shell("true", "second", cpus=1)
    assert agent.until(second, lambda record: record["problem"])["problem"] == "Waiting for a free CPU."
    command = team.post("true", cpus=1, waitSeconds=1)
    assert sample.eventually(lambda: team.api.get(f"/api/commands/{command['id']}").json()["problem"]).endswith("CPU.")
    (agent.directory / "go").touch()
    assert [agent.ended(second)["experiment"][key] for key in ("status", "problem")] == ["succeeded", None]


def test_a_fraction_of_a_cpu_is_a_whole_one(sandboxed, team):
    assert team.shell("nproc; echo $OMP_NUM_THREADS", cpus=0.25).split() == ["1", "1"]
