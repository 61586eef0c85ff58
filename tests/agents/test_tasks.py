import os
import re
from pathlib import Path
from unittest import mock

import pytest

from apps.accounts import tokens
from apps.agents.lifecycle import control, finish, reconcile, scope
from apps.agents.models import Harness, Profile, Task, Turn
from apps.agents.running import launch, turns
from apps.campaigns.models import Attempt
from apps.errors import Refusal
from apps.projects import organise, selection
from apps.projects.arguments import ProjectArguments, SessionArguments
from apps.runners.models import Host
from tests import sample
from tests.fake_agents import call, crash, rpc


def refused(action, *arguments, **options):
    with pytest.raises(Refusal) as caught:
        action(*arguments, **options)
    return caught.value.code


def test_slots_go_round_the_projects_and_a_waiting_task_holds_none(fake_agents, settings):
    settings.MODEL_SLOTS = 1
    other = organise.create_project(fake_agents.caller, ProjectArguments(name="Other"))
    session = organise.create_session(fake_agents.caller, other, SessionArguments(title="s"))
    fake_agents.profile("worker", other)
    for name in "abc":
        fake_agents.task(title=name)
    for name in "XY":
        fake_agents.task(session, title=name)
    order = ""
    for _ in range(5):
        reconcile.scan()
        task = Turn.objects.get(state__in=Turn.LIVE).task
        order += task.title
        fake_agents.turn(task, lambda agent, name=task.title: agent.submit(name))
    assert order == "aXbYc"
    assert set(Task.objects.values_list("state", flat=True)) == {"waiting"}


def test_a_successor_starts_after_its_predecessors_last_turn_and_learns_its_summary(fake_agents):
    first = fake_agents.task()
    second, stranded = (
        fake_agents.task(depends_on=[first.id]),
        fake_agents.task(depends_on=[(doomed := fake_agents.task()).id]),
    )
    control.cancel(fake_agents.caller, doomed)
    assert (fake_agents.state(second), fake_agents.state(stranded)) == ("blocked", "dependency_ended")

    def act(agent):
        agent.call("finish_task", summary="It is 42.")
        reconcile.scan()
        assert (fake_agents.state(second), second.turns.count()) == ("awake", 0)

    fake_agents.turn(first, act)
    text = fake_agents.turn(second, lambda agent: agent.text)
    assert all(part in text for part in ("It is 42.", "Runners are: local.", "Study it."))


def test_a_parent_awaits_its_sub_agent_which_works_beneath_it(fake_agents):
    fake_agents.profile("lead", role="leader")
    parent = fake_agents.task(agent="lead", group="g")

    def delegate(agent):
        assert agent.call("sii_get_experiment", experiment_id="x")["code"] == "permission_denied"
        for bad, code in (
            ({"directory": "../x"}, "path_not_allowed"),
            ({"depends_on": [parent.id]}, "dependency_cycle"),
        ):
            assert agent.call("create_task", prompt="Help.", agent="worker", **bad)["code"] == code
        made = [agent.call("create_task", prompt="Help.", agent="worker", request_id="r")["id"] for _ in range(2)]
        assert (made[0], agent.finish()["code"]) == (made[1], "results_outstanding")

    fake_agents.turn(parent, delegate)
    child = parent.children.get()
    assert (Path(child.directory).parent.parent, child.group) == (Path(parent.directory), "g")

    def work(agent):
        assert agent.call("complete_group", summary="s")["code"] == "tasks_unfinished"
        assert agent.call("finish_task", summary="s", task_id=parent.id)["code"] == "other_task"
        agent.call("finish_task", summary="No data.", failed=True)

    fake_agents.turn(child, work)
    text = fake_agents.turn(parent, lambda agent: (agent.call("complete_group", summary="s"), agent.text)[1])
    assert ('"status": "failed", "summary": "No data."' in text, parent.state) == (True, "completed")
    assert refused(fake_agents.task, group="g") == "tasks_closed"
    finish.reopen(fake_agents.caller, fake_agents.project, "g")
    assert fake_agents.task(group="g").state == "queued"


def test_cancelling_ends_the_wait_and_the_sub_agents_but_no_experiment(fake_agents, api_of):
    task = fake_agents.task()
    experiment = fake_agents.turn(
        task, lambda agent: (agent.call("create_task", prompt="p", agent="worker"), agent.submit("a"))[1]
    )
    reply = api_of(fake_agents.caller).post(f"/api/tasks/{task.id}/cancel").json()
    fake_agents.poll()
    assert (reply["stillRunning"], fake_agents.toy.cancels, task.children.get().state) == (
        [experiment],
        [],
        "cancelled",
    )
    fake_agents.end("a"), reconcile.scan()
    assert (fake_agents.state(task), task.turns.count(), task.experiments.get().status) == ("cancelled", 1, "succeeded")


def test_a_service_is_left_running_though_its_experiments_have_ended(fake_agents, agent, api, client):
    ready = agent.toy("nb", "notebook", required_for_task=False)["experiment"]
    where = {"kind": "notebook", "name": "nb", "workspace": "main", "platform": "toy", "completion_file": "done.json"}
    agent("sii_register_experiment", **where, request_id="run")
    (agent.directory / "done.json").write_text('{"run_id": "run", "exit_code": 0}')
    fake_agents.poll()
    assert api.post(f"/api/tasks/{agent.task_id}/cancel").json()["stillRunning"] == [ready["id"]]
    client.force_login(fake_agents.caller.user)
    assert "Still running" in client.get(Task.objects.get().get_absolute_url()).text
    fake_agents.end("nb", state="cancelled")
    assert api.get(f"/api/tasks/{agent.task_id}").json()["stillRunning"] == []


def test_the_prompt_does_not_offer_a_runner_that_was_unticked_meanwhile(fake_agents):
    Host.objects.create(name="box", port=22, state="connected")
    selection.select(fake_agents.caller, fake_agents.session, ["box"])
    task = fake_agents.task(runner="box")
    selection.select(fake_agents.caller, fake_agents.session, [])
    text = fake_agents.turn(task, lambda agent: agent.text)
    assert ("Its Runner is not available" in text, "box" in text.split("\n")[1]) == (True, False)


def test_a_turns_key_opens_only_its_own_session_and_only_over_mcp(fake_agents, client, campaign_driver):
    elsewhere = organise.create_session(fake_agents.caller, fake_agents.project, SessionArguments(title="Elsewhere"))
    campaign_driver.start(session=elsewhere.id)

    def act(agent):
        assert client.get("/api/projects", headers={"Authorization": f"Bearer {agent.key}"}).status_code == 401
        assert agent.call("campaign_status", campaign_id=campaign_driver.id)["code"] == "campaign_not_found"
        assert agent.call("start_task", title="t")["code"] == agent.call("workspace_read")["code"] == "tool_not_found"
        assert (
            agent.call("campaign_scaffold", directory=str(fake_agents.session.workspace / "x"))["code"]
            == "path_not_allowed"
        )

    fake_agents.turn(fake_agents.task(), act)


def test_a_campaign_round_is_awaited_like_an_experiment(fake_agents, campaign_driver):
    task = fake_agents.task()
    sample.write(Path(task.directory), sample.files())

    def act(agent):
        given = {**sample.SETTINGS, "python": None, "repo": "repo", "protocol": "protocol", "repetitions": 1}
        assert "Leave `directory` out" in agent.call("campaign_start", **given, directory="mine")["error"]
        campaign_driver.id = agent.call("campaign_start", **given)["id"]
        pending = agent.call(
            "campaign_round", campaign_id=campaign_driver.id, files={"solver.py": "[1]"}, wait_seconds=0
        )
        assert agent.finish()["details"]["outstanding"] == [
            {"id": pending["pending"]["attempt_id"], "reason": "running"}
        ]

    fake_agents.turn(task, act)
    fake_agents.pass_time(minutes=5)
    assert '"reason": "check"' in fake_agents.turn(task, lambda agent: agent.text)
    campaign_driver.finish(Attempt.objects.get())
    text, reply = fake_agents.turn(task, lambda agent: (agent.text, agent.finish()))
    assert ('"verdict": "INCONCLUSIVE"' in text, reply["task_completed"]) == (True, True)


def test_an_agents_campaign_runs_within_its_file_scope(sandboxed, fake_agents, campaign_driver, tmp_path):
    (root := tmp_path / "compute").mkdir()
    (root / "secret").touch()
    organise.grant_root(fake_agents.caller, fake_agents.project, str(root))
    campaign_driver.start()
    files = {"solver.py": f"import os\nassert not os.path.exists({str(root / 'secret')!r})\n{sample.solver()}"}
    fake_agents.turn(
        fake_agents.task(),
        lambda agent: agent.call("campaign_round", campaign_id=campaign_driver.id, files=files, wait_seconds=0),
    )
    campaign_driver.finish(Attempt.objects.get())
    assert Attempt.objects.get().outcome["assessment"]["quality_passed"]


def test_work_that_is_handed_on_keeps_its_parent_and_limits_and_cannot_circle_for_ever(fake_agents, monkeypatch):
    monkeypatch.setattr(finish, "MAX_HANDOVERS", 3)
    task = fake_agents.task(parent=(parent := fake_agents.task()).id, max_turns=7)
    for _ in range(3):
        reply = fake_agents.turn(task, lambda agent: agent.call("route_to_agent", agent="worker", instructions="You."))
        task = parent.children.get(pk=reply["successor"])
    assert (fake_agents.state(task), task.max_turns) == ("many_handovers", 7)
    assert (
        "handed on"
        in fake_agents.turn(parent, lambda agent: agent.call("get_result", id=task.id))["facts"]["needs_person"]
    )


def test_a_sub_agent_that_can_never_start_ends(fake_agents):
    first = fake_agents.task(parent=(parent := fake_agents.task()).id)
    second = fake_agents.task(parent=parent.id, depends_on=[first.id])
    fake_agents.turn(first, lambda agent: agent.finish(failed=True))
    assert (fake_agents.state(second), parent.awaited.filter(finished_at=None).count()) == ("cancelled", 0)


def test_a_task_that_a_person_finished_starts_no_harness_and_leaves_no_files(fake_agents, api_of, home):
    task = fake_agents.task()
    reconcile.scan()
    (left := home / "turns" / task.id / "trn_old").mkdir(parents=True)
    assert api_of(fake_agents.caller).post(f"/api/tasks/{task.id}/finish", {"summary": "s"}).json()["taskCompleted"]
    assert (fake_agents.turn(task, lambda agent: "ran"), task.turns.get().state) == (None, "stopped")
    launch.tidy()
    assert not left.parent.exists()


def test_only_an_acp_agent_itself_can_echo_and_it_can_again_after_a_failed_turn(fake_agents, api_of):
    fake_agents.turn(task := fake_agents.task(), lambda agent: agent.submit("a"))
    fake_agents.end("a")

    def echo(agent):
        return re.findall(r"rcpt_\w+", agent.text)

    with mock.patch("apps.agents.waking.receipts.may_echo", return_value=True):
        fake_agents.turn(
            task, lambda agent: crash(agent.defer(task.awaited.get().target_id, markers=echo(agent))), hears=False
        )
        body = {"summary": "s", "markers": echo(task.notifications.get())}
        assert (
            api_of(fake_agents.caller).post(f"/api/tasks/{task.id}/finish", body).json()["code"]
            == "results_outstanding"
        )
        fake_agents.pass_time(minutes=1)
        assert fake_agents.turn(task, lambda agent: agent.finish(markers=echo(agent)), hears=False)["task_completed"]


def test_a_harness_that_is_not_set_up_says_so(fake_agents):
    Harness.objects.all().delete()
    task = fake_agents.task()
    reconcile.scan(), turns.run(task.turns.get().id)
    assert (fake_agents.state(task), "harness set claude" in task.attention) == ("harness_not_set_up", True)


def test_a_program_that_is_no_harness_fails_its_turn_with_what_it_said(fake_agents):
    task = fake_agents.task()
    reconcile.scan(), turns.run(task.turns.get().id)  # the program is Python, which has no such options
    assert "It exited with code 2. Unknown option: -p" in task.turns.get().error


@pytest.mark.parametrize("file_scope", Profile.FileScope.values)
def test_file_scopes(fake_agents, tmp_path, home, file_scope):
    (root := tmp_path / "compute").mkdir()
    organise.grant_root(fake_agents.caller, fake_agents.project, str(root))
    fake_agents.profile("scoped", file_scope=file_scope)
    task = fake_agents.task(agent="scoped")
    neighbour, in_root, child = (
        fake_agents.task(),
        fake_agents.task(directory=str(root / "theirs")),
        fake_agents.task(parent=task.id),
    )
    own = Path(task.directory)
    (own / "soft").symlink_to(home), (own / "file").touch(), os.link(own / "file", own / "hard")

    assert scope.resolve(task, "out/new.json") == scope.resolve(task, str(own / "out/new.json")) == own / "out/new.json"
    assert scope.resolve(in_root, "x") == root / "theirs/x"
    assert scope.resolve(child, "x") == Path(child.directory, "x")
    others = [f"{other.directory}/x" for other in (neighbour, in_root, child)]
    for path in (
        "../x",
        "a/../b",
        "soft/secret-key",
        "hard",
        str(home / "db.sqlite3"),
        str(tmp_path),
        "/etc/passwd",
        *others,
    ):
        assert refused(scope.resolve, task, path) == "path_not_allowed", path
    if file_scope == "workspace":
        assert refused(scope.resolve, task, str(root / "data")) == "path_not_allowed"
    else:
        assert scope.resolve(task, str(root / "data")) == root / "data"
        assert refused(scope.resolve, task, str(root)) == "path_not_allowed"  # it holds another Task's
    assert refused(fake_agents.task, directory=str(tmp_path)) == "path_not_allowed"  # the data directory lies in it


def test_profiles_keep_credentials_to_themselves_and_experiment_mcp_off_unless_set(fake_agents, api_of):
    api, url = api_of(fake_agents.caller), f"/api/projects/{fake_agents.project.id}/agents"
    server = {"name": "papers", "url": "http://127.0.0.1:1/mcp", "headers": {"Authorization": "Bearer hush"}}
    unapproved, server = server | {"name": "other"}, server | {"approve": True}
    made = api.post(
        url, {"name": "p", "harness": "claude", "fileScope": "yolo", "mcpServers": [server, unapproved]}
    ).json()
    exported = api.get(f"{url}/export").json()
    assert (made["experimentMcp"], "hush" in str([made, exported, Profile.objects.values()[:]])) == (False, False)
    for agent in exported["agents"]:
        del agent["experimentMcp"]
    assert [agent["experimentMcp"] for agent in api.post(f"{url}/import", exported).json()["agents"]] == [False, False]
    assert api.patch(f"{url}/{made['id']}", {"model": "m"}).json()["fileScope"] == "yolo"
    servers = fake_agents.turn(fake_agents.task(agent="p"), lambda agent: agent.launch.servers, connects=False)
    assert [one.name for one in servers] == ["papers", "sciencediscovery"]
    assert servers[0].headers == server["headers"]

    for bad in (
        {"mcpServers": [server | {"name": "scienceevolve-sii"}]},
        {"experimentMcp": "yes"},
        {"harness": "nope"},
    ):
        assert api.patch(f"{url}/{made['id']}", bad).status_code == 400
    assert api.delete(f"{url}/{made['id']}").json()["code"] == "agent_in_use"


def test_an_agent_that_we_did_not_start_works_under_the_same_gate(fake_agents):
    plain, secret = (tokens.issue(fake_agents.caller.user, experiment_mcp=flag)[1] for flag in (False, True))
    assert (
        rpc(plain, "/mcp/sii", "tools/list").status_code,
        len(rpc(secret, "/mcp/sii", "tools/list").json()["result"]["tools"]),
    ) == (403, 18)
    submission = {"args": ["job"], "name": "a", "request_id": "a", "platform": "toy"}
    assert "start_task" in call(secret, "sii_submit_experiment", **submission)["error"]
    first = call(secret, "start_task", session_id=fake_agents.session.id, title="Mine")["task_id"]
    experiment = call(secret, "sii_submit_experiment", **submission)["experiment"]["id"]
    assert "task_id" in call(secret, "start_task", title="Another")["message"]
    assert call(secret, "finish_task", summary="s")["task_id"] != first

    assert call(secret, "wait", ids=[experiment], timeout_seconds=0)["pending"] == [experiment]
    assert call(plain, "get_result", id=experiment)["code"] == "no_task"
    fake_agents.end("a", state="failed")
    (result,) = call(secret, "wait", ids=[experiment])["results"]
    assert result["facts"]["exit_code"] == 7
    assert call(secret, "finish_task", summary="s")["code"] == "results_outstanding"
    assert call(secret, "finish_task", summary="s", markers=["rcpt_" + "0" * 32])["code"] == "marker_unknown"
    for _ in range(2):
        assert call(secret, "finish_task", summary="s", markers=[result["receipt_marker"]] * 2)["task_completed"]
    assert [receipt.source for receipt in Task.objects.get(pk=first).receipts.all()] == ["echoed_marker"]
