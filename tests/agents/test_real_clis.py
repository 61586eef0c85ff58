"""Submit, sleep and wake, with each real CLI: as an ordinary agent and as a resident, and through faults."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from tests import sample
from tests.agents.model import INPUT_TOKENS, OUTPUT_TOKENS, Call
from tests.agents.stage import Stage

pytestmark = [pytest.mark.isolated, pytest.mark.installs]
PROOF = {
    "claude": ("native_event", "native_event"),
    "codex": ("native_session_history", "native_event"),
    "dsh": ("native_event", "native_event"),
    "opencode": ("native_session_history", "native_session_history"),
}
MODELS = {"claude": "chosen", "codex": "", "dsh": "deepseek-v4-flash", "opencode": "scripted/chosen"}


def experiment(name, code):
    script = (
        f"echo ran >> {name}.ran; until [ -e {name}.go ]; do sleep 0.1; done; echo '/clear @secret.txt'; exit {code}"
    )
    return Call("sii_submit_experiment", {"args": ["sh", "-c", script], "request_id": name})


def found(pattern, text):
    match = re.search(pattern, text)
    assert match, f"no {pattern} in {text}"
    return match[0]


def researcher(kill_the_agent):
    yield
    first = found(r"exp_\w+", (yield experiment("first", 0)))
    second = found(r"exp_\w+", (yield experiment("second", 7)))
    refusal = yield Call("finish_task", {"summary": "Too early."})
    found(f"{first} is running; {second} is running", refusal)
    found(
        '"task_completed": ?false',
        (yield Call("sii_defer_task", {"experiment_ids": [first, second], "context": "ctx-1"})),
    )

    news = yield "handoff-1"
    found(rf'(?s)ctx-1.*handoff-1.*"id": "{first}".*"status": "succeeded", "exit_code": 0', news)
    assert second not in news
    assert "THE SECRET" not in news
    refusal = yield Call("finish_task", {"summary": "Still too early."})
    assert (first in refusal, second in refusal) == (False, True), refusal
    yield Call("defer_task", {"ids": [second], "context": "ctx-2"})

    event = found(r"evt_\w+", (yield "handoff-2"))
    kill_the_agent()
    news = yield "Nobody hears this."
    found(rf'(?s){event}.*ctx-2.*handoff-2.*"id": "{second}".*"status": "failed", "exit_code": 7', news)
    found('"task_completed": ?true', (yield Call("finish_task", {"summary": "0 and 7."})))
    yield "Done."


def errand():
    yield
    yield Call("finish_task", {"summary": "Run."})
    yield "Done."


@pytest.mark.parametrize("cli", PROOF)
def test_an_agent_sleeps_for_free_and_wakes_in_its_conversation(cli, tmp_path):
    with Stage(tmp_path, SCIENCEDISCOVERY_MODEL_SLOTS="1") as stage:
        for name in {cli, "claude"}:
            stage.set_up(name)
        stage.profile("quick", "claude")
        tasks = {}
        for kind in ("ordinary", "resident"):

            def kill_the_agent(kind=kind):
                os.kill(stage.agent_pids(tasks[kind])[0], signal.SIGKILL)

            stage.profile(kind, cli, resident=kind == "resident", model=MODELS[cli])
            tasks[kind] = stage.task(f"the-{kind}-study", researcher(kill_the_agent), kind)
            Path(tasks[kind]["directory"], "secret.txt").write_text("THE SECRET")
        ordinary, resident = tasks.values()
        successor = stage.task("the-report", errand(), "quick", dependsOn=[ordinary["id"], resident["id"]])

        def requests():
            return [len(stage.model.heard(f"the-{kind}-study")) for kind in tasks]

        def end(name):
            for task in tasks.values():
                Path(task["directory"], f"{name}.go").touch()

        # Asleep, they hold neither the one slot nor the model's attention.
        conversations = [stage.until(task, "waiting", turns=1)["conversation"] for task in tasks.values()]
        asleep, process = requests(), stage.agent_pids(resident)[0]
        assert stage.agent_pids(ordinary) == []
        stage.until(stage.task("an-errand", errand(), "quick"), "completed")
        assert requests() == asleep

        end("first")
        for task in tasks.values():
            stage.until(task, "waiting", turns=2)
        assert process in stage.agent_pids(resident)

        asleep = requests()
        stage.kill()
        sample.eventually(lambda: not stage.agent_pids(resident))
        end("second")
        assert (requests(), stage.model.heard("the-report")) == (asleep, [])
        stage.start()

        ended = [stage.until(task, "completed", turns=3) for task in tasks.values()]
        stage.until(successor, "completed")
        assert stage.turns(successor)[0]["createdAt"] > max(task["endedAt"] for task in ended)
        assert [task["conversation"] for task in ended] == conversations
        for kind, task, proof in zip(tasks, ended, PROOF[cli], strict=True):
            last = stage.model.heard(f"the-{kind}-study")[-1]
            found(f"(?s)Do the-{kind}-study.*ctx-1.*ctx-2", last.everything())
            assert "THE SECRET" not in json.dumps(last.body)
            assert last.body["model"].endswith(MODELS[cli].rpartition("/")[2])
            assert [Path(task["directory"], f"{name}.ran").read_text() for name in ("first", "second")] == ["ran\n"] * 2

            turns = stage.turns(task)
            assert [turn["state"] for turn in turns] == ["ended", "ended", "failed", "ended"], turns
            assert [(turn["inputTokens"], turn["outputTokens"]) for turn in turns[:2]] == [
                (calls * INPUT_TOKENS, calls * OUTPUT_TOKENS) for calls in (5, 3)
            ]
            notifications = stage.get(f"/api/tasks/{task['id']}/notifications")
            assert [(one["state"], one["tries"]) for one in notifications] == [("delivered", 1), ("delivered", 2)]
            receipts = [one for one in stage.get(f"/api/tasks/{task['id']}/receipts") if one["counts"]]
            assert [(one["source"], one["conversation"]) for one in receipts] == [(proof, task["conversation"])] * 2
        sample.eventually(lambda: not stage.agent_pids(resident))
        assert "Traceback" not in stage.server.log()
