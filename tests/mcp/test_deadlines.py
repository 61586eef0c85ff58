import time
from types import SimpleNamespace
from unittest import mock

from django.utils import timezone

from apps import deadlines
from apps.experiments.lifecycle import watch
from apps.experiments.models import Account, Experiment
from apps.ledger import queue
from apps.projects import selection
from apps.projects.storage import sync
from apps.runners.machines import health
from apps.runners.models import Host
from tests.fake_agents import Outsider


def test_what_a_call_did_first_is_taken_off_its_wait(monkeypatch):
    monkeypatch.setattr(deadlines, "time", SimpleNamespace(monotonic=iter([100, 115, 115, 200]).__next__))
    with deadlines.one_call():
        assert [deadlines.deadline(20), deadlines.deadline(2)] == [120, 117]
    assert deadlines.deadline(999) == 220


def test_a_call_leaves_reconnecting_to_a_worker(agent, fake_agents, monkeypatch):
    host = Host.objects.create(name="box", port=22, state="connected")
    selection.select(fake_agents.caller, fake_agents.session, ["box"])
    Host.objects.update(state="unreachable", due_at=timezone.now())
    monkeypatch.setattr(health, "probe", probe := mock.Mock())
    monkeypatch.setattr(queue, "enqueue", enqueue := mock.Mock())
    assert agent("run_command", args=["true"], runner="box")["code"] == "runner_unavailable"
    assert (probe.called, enqueue.call_args, health.claim_probe(host)) == (
        False,
        mock.call("runners.probe", host.id),
        True,
    )


def test_a_batch_stores_all_its_entries_however_slowly_they_start(agent, fake_agents, monkeypatch):
    monkeypatch.setattr(
        deadlines, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 13 * len(fake_agents.toy.creates))
    )
    batch = [{"args": ["job"], "name": name, "request_id": name, "platform": "toy"} for name in "abc"]
    entries = agent("sii_submit_batch", experiments=batch)["experiments"]
    assert [entry["submission"] for entry in entries] == ["confirmed", "confirmed", "unknown"]
    fake_agents.poll()
    assert [agent.get({"experiment": entry})["experiment"]["status"] for entry in entries] == ["running"] * 3
    assert fake_agents.toy.creates.total() == 3


def test_a_batch_gives_back_the_entries_that_it_has_no_time_to_store(agent, fake_agents, monkeypatch):
    monkeypatch.setattr(fake_agents.toy, "plan", plan := mock.Mock(wraps=fake_agents.toy.plan))
    monkeypatch.setattr(deadlines, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 13 * plan.call_count))
    batch = [{"args": ["job"], "name": name, "request_id": name, "platform": "toy"} for name in "abc"]
    first, again = (agent("sii_submit_batch", experiments=batch)["experiments"] for _ in range(2))
    assert ["Send it again" in entry.get("error", "") for entry in first] == [False, False, True]
    assert ([entry["submission"] for entry in again], fake_agents.toy.creates.total()) == (["confirmed"] * 3, 3)


def test_a_reply_about_unfinished_work_names_the_next_step(fake_agents, monkeypatch):
    agent = Outsider(fake_agents)
    command = agent("run_command", args=["sleep", "60"], wait_seconds=0)
    agent("cancel_command", command_id=command["id"])
    assert "command_status" in command["message"]
    assert agent("command_status", command_id=command["id"], wait_seconds=20)["message"] == ""
    assert "call wait" in agent("get_result", id=agent.toy("a")["experiment"]["id"])["message"]
    assert (
        "defer_task"
        in fake_agents.turn(fake_agents.task(), lambda ours: ours.call("create_task", prompt="p", agent="worker"))[
            "message"
        ]
    )
    monkeypatch.setattr(sync, "wait_briefly", lambda *_: None)
    running = fake_agents.session.syncs.create(
        runner="rnr_1", direction="push", paths=["."], overwrite=False, created_by=fake_agents.caller.user
    )
    assert "sync_status" in agent("sync_status", sync_id=running.id)["message"]


def test_a_large_batch_is_stored_with_few_queries_and_left_to_a_worker(
    agent, fake_agents, monkeypatch, django_assert_max_num_queries
):
    monkeypatch.setattr("apps.runners.running.supervisor.is_running", lambda: True)
    batch = [{"args": ["true"], "request_id": f"r{n}"} for n in range(40)]
    named = [{"args": ["job"], "platform": "toy", "name": "twin", "request_id": name} for name in "ab"]
    repeated = [batch[0], {"args": ["false"], "request_id": "r1"}]
    with django_assert_max_num_queries(100):
        *entries, twin, same, other = agent("sii_submit_batch", experiments=batch + named + repeated)["experiments"]
    assert ({entry["submission"] for entry in entries}, same["id"]) == ({"unknown"}, entries[0]["id"])
    assert ("created in this Project before" in twin["error"], "other arguments" in other["error"]) == (True, True)
    assert (Experiment.objects.count(), fake_agents.toy.creates.total()) == (41, 0)
    watch.poll(Account.objects.get(platform="toy").pk)
    assert fake_agents.toy.creates.total() == 1
