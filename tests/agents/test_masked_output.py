"""An agent, and its jobs, print every credential that they can reach. None may be stored or shown."""

import json
import sys

import pytest
from django.apps import apps

from apps.accounts import masking, tokens
from apps.agents.arguments import HarnessArguments, SettingsArguments
from apps.agents.harnesses import interface as i
from apps.agents.models import Harness
from apps.agents.setup import harness_access, preferences, profiles
from apps.campaigns.models import Attempt
from apps.ledger import evidence
from apps.projects import organise, webhooks
from apps.projects.arguments import WebhookArguments
from apps.projects.models import Role
from apps.runners.models import Execution, Step
from apps.runners.running import logs
from tests import sample
from tests.fake_agents import call

KEY, IN_CONFIG = "sk-made-up-7Hq2LmX9vB4nR8tY1cW6zK3dF5gJ0pAs", "config-Vb7Kq2Wm9Xz4"
HEADER, VARIABLE = "header-Zt5Nc8Rj3Lp6", "variable-Hd4Fs9Gy2Qw7"
SECRETS = [KEY, IN_CONFIG, HEADER, VARIABLE]
ORDINARY = "1 false claude-sonnet-4-5 http://127.0.0.1:9/v1"
PRINTED, SHOWN = f"{' '.join(SECRETS)} {ORDINARY}", f"{'[masked] ' * 4}{ORDINARY}"


@pytest.fixture(autouse=True)
def credentials(fake_agents):
    ordinary = zip(("QUIET", "SEARCH", "ANTHROPIC_MODEL", "ANTHROPIC_BASE_URL"), ORDINARY.split(), strict=True)
    harness = HarnessArguments(
        name="claude",
        command=[sys.executable],
        environment={"ANTHROPIC_API_KEY": KEY, **dict(ordinary)},
        config=json.dumps({"env": {"OTHER_TOKEN": IN_CONFIG}}),
    )
    profiles.set_harness(fake_agents.caller, harness)
    remote = {"name": "papers", "url": "http://127.0.0.1:9/", "headers": {"Authorization": f"Bearer {HEADER}"}}
    preferences.change(fake_agents.caller, fake_agents.project, None, SettingsArguments(connectors=[remote]))
    fake_agents.profile("other", mcp_servers=[{"name": "notes", "command": ["true"], "env": {"NOTES_TOKEN": VARIABLE}}])


def leaks(text, *more):
    """Half of a key is a leak too."""
    halves = [half for secret in (*SECRETS, *more) for half in (secret[:13], secret[-13:])]
    return [half for half in halves if half in text]


def everything_stored():
    rows = [str(list(model.objects.values())) for model in apps.get_models() if hasattr(model, "objects")]
    rows.remove(str(list(Harness.objects.values())))  # where staff put the config
    return "\n".join([*rows, *(path.read_text(errors="replace") for path in evidence.files())])


def test_nothing_that_an_agent_says_or_sends_keeps_a_key(fake_agents):
    webhooks.set_webhook(fake_agents.caller, fake_agents.project, WebhookArguments(url="http://127.0.0.1:9/"))
    task, keys = fake_agents.task(), []

    def first(agent):
        keys.append(agent.key)
        printed = f"{PRINTED} {agent.key}"
        agent.show(i.Said(printed))
        agent.show(i.Called(agent.conversation, "", printed, "c", {"command": printed}, "." * 1970 + printed, False))
        batch = [{"args": ["job"], "platform": "toy", "request_id": "b", "name": "b", "params": {KEY: printed}}]
        (entry,) = agent.call("sii_submit_batch", experiments=batch)["experiments"]
        agent.call("defer_task", ids=[entry["id"]], context=printed)
        return entry["id"]

    def second(agent):
        agent.show(i.Heard("native_event", agent.conversation, f"{agent.text} {PRINTED}", {}))
        reply = agent.call("get_result", shown=False, id=experiment)
        agent.show(agent.event("get_result", reply | {"more": PRINTED}))
        return agent.call("route_to_agent", agent="other", instructions=PRINTED)

    experiment = fake_agents.turn(task, first)
    fake_agents.toy.log_tail = lambda resource, size: PRINTED
    fake_agents.end("b")
    fake_agents.turn(task, second, hears=False)
    successor = task.successors.get()
    fake_agents.turn(successor, lambda agent: agent.call("finish_task", summary=PRINTED))

    assert (successor.prompt, successor.summary, task.context) == (SHOWN, SHOWN, f"{SHOWN} [masked]")
    assert task.awaited.get().facts["log_tail"] == SHOWN
    assert [SHOWN.encode() in evidence.read(receipt.evidence_id) for receipt in task.receipts.all()] == [True, True]
    assert fake_agents.project.webhook.calls.count() == 3
    assert not leaks(everything_stored(), *keys)


@pytest.mark.parametrize(
    ("failure", "code"), [(i.TurnFailed, "turns_failed"), (i.ConversationLost, "conversation_lost")]
)
def test_a_harness_that_fails_with_its_key_asks_for_a_person_without_it(fake_agents, monkeypatch, failure, code):
    def fail(agent):
        raise failure(f"{KEY[5:]} was refused. {PRINTED}")  # only the end of its error output is kept

    monkeypatch.setattr("apps.agents.running.turns.MAX_TRIES", 1)
    fake_agents.turn(task := fake_agents.task(), fail)
    assert (fake_agents.state(task), task.turns.get().error) == (code, f"[masked] was refused. {SHOWN}")
    assert SHOWN in task.attention
    assert not leaks(everything_stored())


def test_an_experiment_runs_with_the_key_and_shows_it_nowhere(fake_agents, agent, api, client):
    completion = json.dumps({"run_id": "r", "exit_code": 0, "result_path": KEY, "metrics": {HEADER: 1, VARIABLE: "x"}})
    script = f"echo {PRINTED} | tee seen; until [ -e go ]; do sleep 0.1; done; echo '{completion}' > done.json"
    reply = agent.shell(script, completion_file="done.json")
    route = f"/experiments/{reply['experiment']['id']}"
    try:
        assert sample.eventually(lambda: api.get(f"/api{route}/log").json()["text"]) == f"{SHOWN}\n"
        assert logs.tail(Execution.objects.get(), len(SHOWN) + 1) == f"{SHOWN}\n"
    finally:
        (agent.directory / "go").touch()
    ended = agent.ended(reply)
    assert (agent.directory / "seen").read_text() == f"{PRINTED}\n"
    assert (ended["experiment"]["result_path"], ended["experiment"]["metrics"]) == ("[masked]", {"[masked]": 1})
    client.force_login(fake_agents.caller.user)
    shown = [json.dumps(ended), *(client.get(url).text for url in (route, f"{route}/log", f"/tasks/{agent.task_id}"))]
    assert [("[masked] [masked]" in text, leaks(text)) for text in shown] == [(True, [])] * 4


def test_a_command_is_shown_masked(fake_agents, agent, api):
    reply = agent("run_command", args=["echo", PRINTED])
    assert (reply["args"], reply["output"]) == (["echo", SHOWN], f"{SHOWN}\n")
    assert api.get(f"/api/sessions/{fake_agents.session.id}/commands").json()["results"][0]["args"] == ["echo", SHOWN]


def test_logs_are_stored_masked_and_a_result_as_it_is(fake_agents):
    files = dict.fromkeys(["0.stdout", "0.stderr", "0.result"], PRINTED.encode())
    stored = logs.store(Execution(stream=fake_agents.project.id), files)
    assert [evidence.read(stored[name]).decode() for name in files] == [SHOWN, SHOWN, PRINTED]


def test_a_candidate_stays_as_it_was_sent_and_a_plan_takes_no_key(fake_agents, campaign_driver, api):
    secret = tokens.issue(fake_agents.caller.user, project_id=fake_agents.project.id)[1]
    source = f"{sample.solver()}# {KEY}\n"
    call(
        secret,
        "campaign_round",
        campaign_id=campaign_driver.start().id,
        hypothesis=PRINTED,
        files={"solver.py": source},
        wait_seconds=0,
    )
    campaign_driver.finish(attempt := Attempt.objects.get())
    attempt.refresh_from_db()
    assert evidence.read(attempt.changes["solver.py"][0]).decode() == source
    assert SHOWN in api.get(f"/api/campaigns/{campaign_driver.id}/attempts").text
    Step.objects.update(result=evidence.store(PRINTED.encode()))
    assert (
        api.get(f"/api/campaigns/{campaign_driver.id}/attempts/{attempt.id}/steps").json()["results"][0]["result"]
        == SHOWN
    )

    for frozen in ({"env": {"A": KEY}}, {"candidate_command": f"echo {KEY}"}):
        reply = call(secret, "compare_commands", **{"baseline_command": "true", "candidate_command": "true", **frozen})
        assert (reply["code"], leaks(str(reply))) == ("credential_in_plan", [])


def test_who_cannot_read_a_key_learns_nothing_of_it_from_the_mask(fake_agents, person):
    guess, stranger = KEY[:20], person("stranger")
    theirs = organise.default_session(stranger).project_id
    assert masking.for_project(theirs).text(f"{KEY} {guess} {HEADER}") == f"[masked] {guess} {HEADER}"
    harness_access.allow(fake_agents.caller, "claude", [theirs])
    assert masking.for_project(theirs).text(guess) == "[masked]"

    organise.set_role(fake_agents.caller, fake_agents.project, stranger.user, Role.VIEWER)
    viewers = tokens.issue(stranger.user, project_id=fake_agents.project.id)[1]
    assert guess in call(viewers, "workspace_read", path=guess)["error"]


def test_a_jobs_log_is_masked_before_it_is_stored(agent):
    (agent.directory / "found").write_text(PRINTED)
    agent("run_command", args=["cat", "found"], task_id=agent.task_id)
    assert evidence.read(Step.objects.get().stdout_id).decode() == SHOWN
    assert not leaks(everything_stored())
