"""Submit, sleep and wake, with each real CLI: as an ordinary agent and as a resident, and through faults."""

import json
import os
import shlex
import signal
from pathlib import Path

import pytest

from tests import clis, sample, tutorial
from tests.agents.live_agent_server import LiveAgentServer
from tests.agents.model import INPUT_TOKENS, OUTPUT_TOKENS, Call, Shell, found
from tests.programs import need

pytestmark = [pytest.mark.isolated(install=clis.install), pytest.mark.installs]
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


AGENTS = [f"{cli}-{kind}" for cli in PROOF for kind in ("ordinary", "resident")]


@pytest.fixture(scope="module")
def live_agent_server(tmp_path_factory):
    with LiveAgentServer(tmp_path_factory.mktemp("lab"), SCIENCEDISCOVERY_MODEL_SLOTS="1") as live_agent_server:
        yield live_agent_server


@pytest.fixture(scope="module")
def tasks(live_agent_server):
    """All eight live through the story side by side, since starting a server is what takes longest."""
    tasks = {}
    for name in AGENTS:

        def kill_the_agent(name=name):
            os.kill(live_agent_server.agent_pids(tasks[name])[0], signal.SIGKILL)

        cli, _, kind = name.partition("-")
        live_agent_server.profile(name, cli, resident=kind == "resident", model=MODELS[cli])
        tasks[name] = live_agent_server.task(name, researcher(kill_the_agent), name)
        Path(tasks[name]["directory"], "secret.txt").write_text("THE SECRET")
    live_agent_server.profile("quick", "claude")
    successor = live_agent_server.task(
        "the-report", errand(), "quick", dependsOn=[task["id"] for task in tasks.values()]
    )

    def requests():
        return {name: len(live_agent_server.model.heard(name)) for name in tasks}

    def processes():
        return {name: pids[0] for name, task in tasks.items() if (pids := live_agent_server.agent_pids(task))}

    def end(experiment):
        for task in tasks.values():
            Path(task["directory"], f"{experiment}.go").touch()

    # Asleep, they hold neither the one slot nor the model's attention.
    conversations = [live_agent_server.until(task, "waiting", turns=1)["conversation"] for task in tasks.values()]
    asleep, residents = requests(), processes()
    assert list(residents) == [name for name in AGENTS if name.endswith("resident")]
    live_agent_server.until(live_agent_server.task("an-errand", errand(), "quick"), "completed")
    assert requests() == asleep

    end("first")
    for task in tasks.values():
        live_agent_server.until(task, "waiting", turns=2)
    assert processes() == residents

    asleep = requests()
    live_agent_server.kill()
    sample.eventually(lambda: not processes())
    end("second")
    assert (requests(), live_agent_server.model.heard("the-report")) == (asleep, [])
    live_agent_server.start()

    ended = {name: live_agent_server.until(task, "completed", turns=3) for name, task in tasks.items()}
    assert [task["conversation"] for task in ended.values()] == conversations
    live_agent_server.until(successor, "completed")
    assert live_agent_server.turns(successor)[0]["createdAt"] > max(task["endedAt"] for task in ended.values())
    sample.eventually(lambda: not processes())
    assert "Traceback" not in live_agent_server.server.log()
    return ended


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_sleeps_for_free_and_wakes_in_its_conversation(live_agent_server, tasks, name):
    task, last, (cli, _, kind) = tasks[name], live_agent_server.model.heard(name)[-1], name.partition("-")
    found(f"(?s)Do {name}.*ctx-1.*ctx-2", last.everything())
    assert "THE SECRET" not in json.dumps(last.body)
    assert last.body["model"].endswith(MODELS[cli].rpartition("/")[2])
    assert [Path(task["directory"], f"{run}.ran").read_text() for run in ("first", "second")] == ["ran\n"] * 2

    turns = live_agent_server.turns(task)
    assert [turn["state"] for turn in turns] == ["ended", "ended", "failed", "ended"], turns
    used = [(turn["inputTokens"], turn["outputTokens"]) for turn in turns[:2]]
    assert used == [(calls * INPUT_TOKENS, calls * OUTPUT_TOKENS) for calls in (5, 3)]
    notifications = live_agent_server.get(f"/api/tasks/{task['id']}/notifications")
    assert [(one["state"], one["tries"]) for one in notifications] == [("delivered", 1), ("delivered", 2)]
    receipts = [one for one in live_agent_server.get(f"/api/tasks/{task['id']}/receipts") if one["counts"]]
    proof = (PROOF[cli][kind == "resident"], task["conversation"])
    assert [(one["source"], one["conversation"]) for one in receipts] == [proof] * 2


@pytest.mark.parametrize("cli", PROOF)
def test_an_agent_that_prints_its_environment_shows_no_key(live_agent_server, cli):
    key = "made-up-7Hq2LmX9vB4nR8tY1cW6"

    def printer():
        yield
        printed = yield Shell("env | grep GATEWAY; printenv GATEWAY | base64")
        found(key, printed)
        yield Call("finish_task", {"summary": printed})
        yield printed

    live_agent_server.set_up(cli, name := f"keyed-{cli}", GATEWAY=key)  # some keep names like *_KEY from their shell
    live_agent_server.profile(
        name, name, model="made-up" if cli == "codex" else ""
    )  # its default one has no plain shell
    task = live_agent_server.until(live_agent_server.task(name, printer(), name), "completed")
    for shown in (
        task["summary"],
        task["handoff"],
        json.dumps(live_agent_server.get(f"/api/tasks/{task['id']}/activities")),
    ):
        assert ("GATEWAY=[masked]" in shown, shown.count("[masked]") > 1, key[-12:] in shown) == (True, True, False)


def test_the_tutorial_lets_an_agent_sleep(live_agent_server, tmp_path):
    def agent():
        yield
        submitted = yield Call("sii_submit_experiment", {"args": ["python3", "train.py"], "request_id": "train"})
        yield Call("defer_task", {"ids": [found(r"exp_\w+", submitted)], "context": "Report the accuracy."})
        news = yield "Waiting."
        yield Call("finish_task", {"summary": found(r"accuracy [\d.]+", news)})
        yield "Done."

    need("jq")
    live_agent_server.model.play("Run python3 train.py", agent())
    variables, _ = clis.settings("claude", live_agent_server.model.url)
    flags = ["--program", str(clis.PROGRAMS["claude"]), "--protocol", "claude"]
    flags += [word for name in variables if name != "ANTHROPIC_API_KEY" for word in ("--env", name)]
    changes = tutorial.WITHOUT_UP | {
        # The tests' copy and the scripted model, under a name that the module's other tests do not use.
        "set claude --program claude": f"set tutorial {shlex.join(flags)}",
        "--harness claude": "--harness tutorial",
        "time.sleep(60)": "time.sleep(1)",
    }
    printed = tutorial.follow("let-an-agent-sleep", live_agent_server.lab, tmp_path / "reader", changes, **variables)

    shown = tutorial.replies(printed)[-1]
    assert (shown["state"], shown["summary"]) == ("completed", "accuracy 0.93")
    task = live_agent_server.until(shown, "completed", turns=2)
    assert [turn["purpose"] for turn in live_agent_server.turns(task)] == ["prompt", "notification"]
    receipts = live_agent_server.get(f"/api/tasks/{task['id']}/receipts")
    assert [(one["source"], one["counts"]) for one in receipts] == [("native_event", True)]


TRAIN = """
echo '{"step": 0, "loss": 1}' >> $SCIENCEDISCOVERY_METRICS
if [ $1 = 0.01 ]; then exit; fi
until [ -e diverge ]; do sleep 0.1; done
echo '{"step": 1, "loss": NaN}' >> $SCIENCEDISCOVERY_METRICS
exec sleep 600
"""


def tuner():
    training = {"args": ["sh", "-c", TRAIN, "sh", "{param:lr}"], "params": {"lr": 1}, "group": "rates"}
    yield
    first = found(r"exp_\w+", (yield Call("sii_submit_experiment", {**training, "request_id": "first"})))
    yield Call("defer_task", {"ids": [first], "context": "c", "wake_when": [{"metric": "loss", "not_finite": True}]})
    found("loss was NaN at step 1", (yield "Asleep."))
    found("being stopped|cancelled", (yield Call("sii_cancel_experiment", {"experiment_id": first})))
    again = yield Call("sii_rerun_experiment", {"experiment_id": first, "params": {"lr": 0.01}})
    second = found(r"exp_\w+", again)
    found(f'"rerun_of": ?"{first}"', again)
    yield Call("defer_task", {"ids": [first, second], "context": "c", "wake_on": "all"})
    found(r'(?s)"cancelled".*"succeeded".*"metrics": {"loss": 1.0}', (yield "Asleep."))
    yield Call("finish_task", {"summary": "0.01 works."})
    yield "Done."


@pytest.mark.slow
def test_an_agent_sleeps_until_the_loss_is_nan_and_then_tries_a_lower_rate(live_agent_server):
    live_agent_server.profile("tuner", "claude")
    task = live_agent_server.task("tuning", tuner(), "tuner")
    live_agent_server.until(task, "waiting", turns=1)
    asleep = len(live_agent_server.model.heard("tuning"))
    sample.eventually(lambda: live_agent_server.get(f"/api/experiments?task={task['id']}")[0]["metrics"])
    assert len(live_agent_server.model.heard("tuning")) == asleep
    Path(task["directory"], "diverge").touch()
    assert live_agent_server.until(task, "completed", turns=3)["summary"] == "0.01 works."
