import dataclasses
import json
import uuid
from datetime import UTC, datetime

import pytest

from apps.agents.harnesses import interface as i
from apps.agents.harnesses import rollout
from apps.agents.models import Closure, Notification, Receipt, Task
from tests.fake_agents import call, crash

WAYS_TO_FINISH = {
    "finish_task": {"summary": "s"},
    "route_to_agent": {"agent": "worker", "instructions": "Go on."},
    "complete_group": {"summary": "s"},
    "complete_project": {"summary": "s"},
}


def reasons(reply):
    return [one["reason"] for one in reply["details"]["outstanding"]] if "error" in reply else "open"


@pytest.mark.parametrize("tool", WAYS_TO_FINISH)
def test_every_way_out_is_refused_before_any_side_effect(fake_agents, tool, api_of):
    task = fake_agents.task(group="g")

    def act(agent):
        experiment = agent.submit("a")
        agent.submit("extra", required_for_task=False)
        assert experiment in agent.call(tool, **WAYS_TO_FINISH[tool])["error"]
        for state, reason in (("running", "running"), ("mystery", "unknown"), ("failed", "unreceived")):
            fake_agents.end("a", state=state)
            assert reasons(agent.call(tool, **WAYS_TO_FINISH[tool])) == [reason]
            assert reasons(
                api_of(fake_agents.caller).post(f"/api/tasks/{task.id}/finish", {"summary": "s"}).json()
            ) == [reason]
        assert (Task.objects.count(), Closure.objects.count()) == (1, 0)
        agent.call("get_result", id=experiment)
        assert agent.call(tool, **WAYS_TO_FINISH[tool])["task_completed"]

    fake_agents.turn(task, act)
    assert (task.state, Task.objects.count()) == ("completed", 1 + (tool == "route_to_agent"))
    assert Closure.objects.count() == tool.startswith("complete")


BAD_MESSAGES = {
    "forged": lambda agent: i.Heard("native_event", agent.conversation, agent.text.replace("succeeded", "failed"), {}),
    "cut off": lambda agent: i.Heard("native_event", agent.conversation, agent.text[:-1], {}),
    "wrong conversation": lambda agent: i.Heard("native_event", "another", agent.text, {}),
    "the model's own reply": lambda agent: i.Said(agent.text),
    "a shell's output": lambda agent: i.Called(agent.conversation, "", "Bash", "1", {}, agent.text, False),
}


@pytest.mark.parametrize("kind", BAD_MESSAGES)
def test_a_message_that_is_not_the_notification_opens_nothing(fake_agents, kind):
    fake_agents.turn(task := fake_agents.task(), lambda agent: agent.submit("a"))
    fake_agents.end("a")

    def act(agent):
        agent.show(BAD_MESSAGES[kind](agent))
        assert reasons(agent.finish()) == ["unreceived"]
        agent.hear()
        assert reasons(agent.finish()) == "open"

    fake_agents.turn(task, act, hears=False)


BAD_RESULTS = {
    "forged": lambda event, older: {"text": json.dumps({"receipt_marker": "rcpt_" + "0" * 32})},
    "cut off": lambda event, older: {"text": event.text[: event.text.index("rcpt_") + 20]},
    "wrong conversation": lambda event, older: {"conversation": "another"},
    "another call": lambda event, older: {"call_id": "call-99"},
    "another tool": lambda event, older: {"tool": "get_result"},
    "not our server": lambda event, older: {"server": ""},
    "failed": lambda event, older: {"failed": True},
    "stale": lambda event, older: {"text": older.text, "call_id": older.call_id},
}


@pytest.mark.parametrize("kind", BAD_RESULTS)
def test_a_tool_result_counts_only_in_the_call_that_it_was_made_for(fake_agents, kind):
    def read(agent):
        which = {"experiment_id": task.experiments.get().id}
        return agent.event("sii_get_experiment", agent.call("sii_get_experiment", shown=False, **which))

    older = fake_agents.turn(
        task := fake_agents.task(), lambda agent: (agent.submit("a"), fake_agents.end("a"), read(agent))[2]
    )

    def act(agent):
        event = read(agent)
        agent.show(dataclasses.replace(event, **BAD_RESULTS[kind](event, older)))
        marker = json.loads(event.text)["receipt_marker"]
        assert reasons(agent.finish(markers=[marker])) == ["unreceived"]  # a named harness's word is not taken
        agent.show(event), agent.show(event)
        assert reasons(agent.finish()) == "open"

    fake_agents.turn(task, act, hears=False)
    assert [receipt.source for receipt in task.receipts.all()] == ["native_tool_result"]


def test_what_a_failed_turn_took_in_does_not_count(fake_agents):
    fake_agents.turn(task := fake_agents.task(), lambda agent: agent.submit("a"))
    fake_agents.end("a")
    key = fake_agents.turn(task, lambda agent: agent.key, connects=False)
    assert task.receipts.count() == 1
    assert call(key, "finish_task", summary="s")["code"] == "authentication_failed"
    fake_agents.pass_time(minutes=1)
    assert reasons(fake_agents.turn(task, lambda agent: agent.finish(), hears=False)) == ["unreceived"]


def test_a_record_without_evidence_releases_nothing_and_is_delivered_again(fake_agents):
    fake_agents.turn(task := fake_agents.task(), lambda agent: agent.submit("a"))
    fake_agents.end("a"), fake_agents.turn(task, crash)
    Notification.objects.update(state="delivered")
    Receipt.objects.create(task=task, source="native_event", native_id=task.native_id).results.set(task.awaited.all())
    fake_agents.pass_time(minutes=1)
    text, reply = fake_agents.turn(task, lambda agent: (agent.text, agent.finish()), hears=False)
    assert (task.experiments.get().id in text, reasons(reply)) == (True, ["unreceived"])


class Transcript:
    def __init__(self, sessions):
        now = datetime.now(UTC)
        self.sessions, self.thread = sessions, str(uuid.UUID(int=int(now.timestamp() * 1000) << 80))
        self.path = sessions / f"{now:%Y/%m/%d}" / f"rollout-x-{self.thread}.jsonl"
        self.path.parent.mkdir(parents=True)
        self.write()

    def write(self, *, role="user", text="the news", end="\n", **meta):
        head = {"type": "session_meta", "payload": {"id": self.thread, "cwd": "/work", "source": "exec", **meta}}
        item = {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}
        self.path.write_text(
            f"{json.dumps(head)}\n{json.dumps({'timestamp': 'T', 'type': 'response_item', 'payload': item})}{end}"
        )

    def find(self, after=0):
        return rollout.find(self.sessions, self.thread, "/work", "the news", after)

    def swap_for_link(self, link):
        self.path.rename(elsewhere := self.sessions / "elsewhere")
        link(self.path, elsewhere)


BAD_HISTORIES = {
    "another thread": lambda t: t.write(id="another"),
    "another directory": lambda t: t.write(cwd="/elsewhere"),
    "another source": lambda t: t.write(source={"subagent": "review"}),
    "the model's own words": lambda t: t.write(role="assistant"),
    "part of the text": lambda t: t.write(text="the new"),
    "cut off": lambda t: t.write(end=""),
    "missing": lambda t: t.path.unlink(),
    "ambiguous": lambda t: t.path.with_name(f"rollout-y-{t.thread}.jsonl").write_bytes(t.path.read_bytes()),
    "a link": lambda t: t.swap_for_link(type(t.path).symlink_to),
    "a hard link": lambda t: t.swap_for_link(type(t.path).hardlink_to),
    "too far back": lambda t: t.write(end="\n" + "x" * rollout.TAIL_BYTES + "\n"),
    "too many entries": lambda t: [t.path.with_name(str(n)).touch() for n in range(rollout.MAX_ENTRIES)],
}


@pytest.mark.parametrize("kind", BAD_HISTORIES)
def test_a_doubtful_history_proves_nothing(tmp_path, kind):
    transcript = Transcript(tmp_path)
    place = transcript.find().place
    assert transcript.path.read_text()[place["offset"] :].startswith('{"timestamp"')
    assert transcript.find(after=rollout.length(tmp_path, transcript.thread)) is None  # it is of an earlier try
    BAD_HISTORIES[kind](transcript)
    assert transcript.find() is None
