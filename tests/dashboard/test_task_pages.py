"""A Task's timeline, and the overview's "Needs attention"."""

from datetime import timedelta

from django.utils import timezone

from apps.agents.models import Awaited, Task
from apps.sweeps.models import Sweep
from tests.access.table import SWEEP
from tests.dashboard.reading import words
from tests.fake_agents import crash


def timeline(client, task_id):
    return words(client.get(f"/tasks/{task_id}"), after="<h2>Timeline")


def attention(client):
    return words(client.get("/"), after="<h2>Needs attention").partition(" Running ")[0]


def assert_in_order(text, *parts):
    for part in parts:
        assert part in text
        text = text.partition(part)[2]


def test_a_message_in_the_last_turn_is_marked_as_undelivered(signed_in, fake_agents):
    def tell(message):
        signed_in.post(f"/tasks/{task.id}/resume", {"message": message})

    def last_turn(agent):
        assert "said: Use less memory." in timeline(signed_in, task.id)
        tell("Plot it too.")
        assert "Plot it too. not delivered yet" in timeline(signed_in, task.id)
        agent.finish()

    fake_agents.turn(task := fake_agents.task())
    tell("Use less memory."), fake_agents.turn(task, last_turn)
    assert_in_order(timeline(signed_in, task.id), "said: Use less memory.", "wrote: Plot it too. never delivered")
    assert "ended before a message reached" in words(signed_in.get(task.get_absolute_url()))


def test_the_timeline_tells_an_outside_agents_whole_story(signed_in, fake_agents, agent):
    runs = [agent.toy(name) for name in ("lr-1", "lr-2")]
    agent("finish_task", summary="s"), fake_agents.end("lr-1", "lr-2"), agent("finish_task", summary="s")
    assert agent("finish_task", summary="s", markers=[agent.get(run)["receipt_marker"] for run in runs])[
        "task_completed"
    ]
    assert_in_order(
        timeline(signed_in, agent.task_id),
        "Submitted lr-1",
        "Submitted lr-2",
        "finish refused lr-1 had not ended. lr-2 had not ended.",
        "ended: succeeded",
        "finish refused lr-1 had ended, but",
        "confirmed that it read the result of lr-1",
        "confirmed that it read the result of lr-2",
        "Completed",
    )


def test_the_timeline_has_a_pause_and_its_resume(signed_in, fake_agents):
    fake_agents.turn(task := fake_agents.task(), lambda agent: agent.submit("a"))
    signed_in.post(f"/tasks/{task.id}/pause"), signed_in.post(f"/tasks/{task.id}/resume")
    assert_in_order(timeline(signed_in, task.id), "Submitted a", "Paused by admin", "Resumed by admin")


def test_a_result_that_its_outside_agent_leaves_lying_needs_attention(signed_in, fake_agents, agent):
    run = agent.toy("lr-1")
    assert "Nothing is waiting" in attention(signed_in)
    fake_agents.end("lr-1", state="failed")
    assert "lr-1 has failed, and the agent has not taken the result" in attention(signed_in)
    marker = agent.get(run)["receipt_marker"]
    assert "Nothing is waiting" in attention(signed_in)
    Awaited.objects.update(finished_at=timezone.now() - timedelta(hours=2))
    assert "lr-1 has failed" in attention(signed_in)
    agent("finish_task", summary="s", markers=[marker])
    assert "Nothing is waiting" in attention(signed_in)


def test_a_crashing_harness_needs_attention_and_is_not_asleep(signed_in, fake_agents):
    fake_agents.turn(task := fake_agents.task(), crash)
    assert "Its last turn failed" in attention(signed_in)
    overview = words(signed_in.get("/"))
    assert ("asleep" in overview, "retrying" in overview) == (False, True)
    fake_agents.pass_time(minutes=1), fake_agents.turn(task, lambda agent: agent.submit("a"))
    assert ("Nothing is waiting" in attention(signed_in), "1 Task is asleep" in words(signed_in.get("/"))) == (
        True,
    ) * 2


def test_failures_are_listed_until_they_are_dismissed_or_old(signed_in, api, fake_agents):
    fake_agents.turn(task := fake_agents.task(), lambda agent: agent.finish(failed=True))
    run = api.post("/api/experiments", {"args": ["job"], "name": "mine", "platform": "toy"}).json()["experiment"]
    fake_agents.end("mine", state="failed")
    sweep = api.post("/api/sweeps", SWEEP).json()
    Sweep.objects.update(status="failed", reason="No trial succeeded.", ended_at=timezone.now())
    assert_in_order(attention(signed_in), "It failed. Done.", "mine It failed with exit code 7", "No trial succeeded.")
    for failed in (run, sweep):
        signed_in.post("/dismiss", {"id": failed["id"]})
    assert attention(signed_in).count("Dismiss") == 1
    Task.objects.filter(pk=task.pk).update(ended_at=timezone.now() - timedelta(days=8))
    assert "Nothing is waiting" in attention(signed_in)


def test_runs_by_hand_are_a_persons_and_no_task_can_depend_on_them(signed_in, api, fake_agents):
    run = api.post("/api/experiments", {"args": ["job"], "name": "mine", "platform": "toy"}).json()["experiment"]
    session = fake_agents.session.get_absolute_url()
    for url in ("/", "/tasks", "/experiments", session, f"{session}/tasks/new", fake_agents.project.get_absolute_url()):
        assert "Experiments by hand" not in words(signed_in.get(url)).partition("Recent activity")[0], url
    assert "Run by admin, by hand" in words(signed_in.get(f"/experiments/{run['id']}"))
    assert "Runs that admin started by hand" in words(signed_in.get(f"/tasks/{run['taskId']}"))
    after = {"prompt": "p", "agent": "worker", "dependsOn": [run["taskId"]]}
    assert api.post(f"/api{session}/tasks", after).json()["code"] == "not_an_agents_task"
