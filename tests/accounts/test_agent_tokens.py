import functools
import re

import pytest
from django.test import Client

from apps.accounts import tokens
from apps.accounts.models import Token
from apps.agents.models import Task
from apps.agents.setup import profiles
from apps.errors import Refusal
from apps.projects import organise
from apps.projects.arguments import ProjectArguments
from apps.projects.models import Role
from apps.runners.models import Environment
from sciencediscovery.cli.transport import agent_wait
from tests.access.asgi import first_answer
from tests.fake_agents import call, rpc
from tests.lab import Lab

BARRED = "experiments_not_allowed"


def agent_token(fake_agents, project=None, **more):
    return tokens.issue(fake_agents.caller.user, project_id=(project or fake_agents.project).id, **more)[1]


def test_every_other_entry_point_says_why_it_refuses_one(fake_agents, client):
    headers = {"Authorization": f"Bearer {(secret := agent_token(fake_agents, experiment_mcp=True))}"}
    for route in ("/api/experiments", "/", "/admin/", "/metrics", "/task-backend"):
        reply = client.post(route, headers=headers)
        assert (reply.status_code, reply.json()["code"]) == (403, "agent_token")
    socket = {"type": "websocket", "path": "/ws/overview"}
    answer = first_answer(socket, {"authorization": headers["Authorization"]}, {"type": "websocket.connect"})
    assert (answer["type"], answer["status"]) == ("websocket.http.response.start", 403)
    assert tokens.authenticate(secret) is None  # so REST would refuse it without the middleware too

    assert rpc(secret, "/mcp/sii", "tools/list").status_code == 200
    tokens.revoke(Token.objects.get().id, Token.objects.all())
    assert rpc(secret, "/mcp", "tools/list").status_code == 401


def test_its_default_session_is_in_its_project_and_it_ends_with_the_membership(fake_agents, person):
    project = organise.create_project(owner := person("owner"), ProjectArguments(name="Other"))
    with pytest.raises(Refusal, match="admin is not a member"):
        agent_token(fake_agents, project)
    organise.set_role(owner, project, fake_agents.caller.user, Role.VIEWER)
    secret = agent_token(fake_agents, project)
    assert (call(secret, "start_task", title="t")["code"], project.sessions.count()) == ("role_too_low", 0)

    organise.set_role(owner, project, fake_agents.caller.user, Role.EDITOR)
    session_id = call(secret, "start_task", title="t")["session_id"]
    assert [session["id"] for session in call(secret, "session_list")["sessions"]] == [session_id]
    assert project.sessions.get().id == session_id
    organise.set_role(owner, project, fake_agents.caller.user, None)
    assert call(secret, "start_task", title="t")["code"] == "project_not_found"


def test_a_superusers_token_cannot_change_anothers_environment(fake_agents, person):
    Environment.objects.create(name="env", runner="local", language="python", created_by=person("maker").user)
    deleting = {"action": "delete", "runner": "local", "name": "env"}
    assert "error" in call(agent_token(fake_agents), "manage_environment", **deleting)
    assert call(tokens.issue(fake_agents.caller.user)[1], "manage_environment", **deleting)["state"] == "deleted"


def test_without_experiment_mcp_no_tool_leads_to_an_experiment(fake_agents, campaign_driver):
    secret, campaign = agent_token(fake_agents), campaign_driver.start().id
    call(secret, "start_task", title="t")
    assert rpc(secret, "/mcp/sii", "tools/list").status_code == 403
    for tool, arguments in {
        "run_command": {"args": ["true"]},
        "create_task": {"prompt": "p", "agent": "worker"},
        "route_to_agent": {"instructions": "i", "agent": "worker"},
        "campaign_auto": {"campaign_id": campaign, "agent": "worker"},
    }.items():
        assert call(secret, tool, **arguments)["code"] == BARRED, tool
    assert Task.objects.get().state == "running"

    allowed = agent_token(fake_agents, experiment_mcp=True)
    for other in (allowed, tokens.issue(fake_agents.caller.user)[1]):
        call(other, "start_task", title="t")
        assert call(other, "run_command", args=["true"])["status"] == "succeeded"
        assert call(other, "create_task", prompt="p", agent="worker")["agent"] == "worker"


def test_nor_does_a_task_that_comes_from_such_a_token(fake_agents):
    secret, leader = agent_token(fake_agents), fake_agents.profile("leader", role="leader")
    call(secret, "start_task", title="t")
    task = Task.objects.get(pk=call(secret, "create_task", prompt="p", agent="leader")["id"])
    profiles.change_profile(fake_agents.caller, leader, {"role": "worker"})

    def try_everything(agent):
        delegated = agent.call("create_task", prompt="p", agent="worker")
        return [reply["code"] for reply in (delegated, agent.call("run_command", args=["true"]), agent.submit("a"))]

    assert fake_agents.turn(task, try_everything) == [BARRED, BARRED, "permission_denied"]


def test_a_persons_leader_delegates_experiments_and_runs_commands_without_gpus(fake_agents):
    def lead(agent):
        assert agent.call("run_command", args=["true"])["status"] == "succeeded"
        assert agent.call("run_command", args=["true"], gpus=1)["code"] == BARRED
        return agent.call("create_task", prompt="p", agent="worker")["id"]

    fake_agents.profile("leader", role="leader")
    child = Task.objects.get(pk=fake_agents.turn(fake_agents.task(agent="leader"), lead))
    assert fake_agents.turn(child, lambda agent: agent.submit("a")).startswith("exp_")


def test_the_account_page_offers_ones_own_projects_and_lists_the_kind(fake_agents, person):
    client, member = Client(), person("member")
    project = organise.create_project(member, ProjectArguments(name="<b>Mine"))
    client.force_login(member.user)
    assert f'value="{project.id}" selected' in client.get("/account").text
    assert "valid choice" in client.post("/account", {"name": "n", "project_id": fake_agents.project.id}).text
    page = client.post("/account", {"name": "n", "project_id": project.id}).text
    assert "Agent, in &lt;b&gt;Mine" in page
    assert call(re.search(r"sda_[\w-]+", page)[0], "start_task", title="t")["session_id"] == project.sessions.get().id


def test_waiting_gathers_more_results_than_one_reply_holds(fake_agents):
    secret = agent_token(fake_agents, experiment_mcp=True)
    call(secret, "start_task", title="t")
    job = {"args": ["job"], "platform": "toy", "params": {"note": "x" * 1000}}
    batch = [job | {"request_id": name, "name": name} for name in "abcdefghij"]
    ids = [entry["id"] for entry in call(secret, "sii_submit_batch", experiments=batch)["experiments"]]
    fake_agents.end(*"abcdefghi")
    assert call(secret, "wait", ids=ids, timeout_seconds=0)["not_shown_count"]

    for first, done in ((True, True), (False, False)):
        reply = agent_wait.wait(functools.partial(call, secret), {"ids": ids, "any": first, "wait_seconds": 0})
        assert (reply["done"], [one["id"] for one in reply["results"]], reply["pending"]) == (done, ids[:9], ids[9:])


def test_the_commands_make_one_and_a_laptop_waits_with_it(tmp_path):
    lab = Lab(tmp_path, SCIENCEDISCOVERY_SANDBOX="off").migrated()
    assert "--agent" in lab.run("token", "create", "--project=prj_1", code=2)["error"]
    assert lab.run("token", "create", "--agent", "--project=prj_1", code=2)["code"] == "project_not_found"
    made = lab.run("token", "create", "--agent", "--experiment-mcp")
    (listed,), (project,) = lab.run("token", "list")["tokens"], lab.run("project", "list")["projects"]
    assert (listed["kind"], listed["project_id"]) == ("agent", project["id"])

    with lab.up() as server:

        def tool(route, name, **arguments):
            body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
            headers = {"Authorization": f"Bearer {made['token']}", "Accept": "application/json, text/event-stream"}
            return server.http.post(route, json=body, headers=headers).json()["result"]["structuredContent"]

        tool("/mcp", "start_task", title="t")
        submitted = tool("/mcp/sii", "sii_submit_experiment", args=["echo", "hello"], request_id="r")
        laptop = Lab(tmp_path / "laptop", SCIENCEDISCOVERY_URL=server.url, SCIENCEDISCOVERY_TOKEN=made["token"])
        (result,) = laptop.run("wait", submitted["experiment"]["id"])["results"]
        assert result["facts"]["log_tail"] == "hello\n"
        assert laptop.run("wait", "exp_none", code=2)["code"] == "result_not_found"
        assert laptop.run("experiment", "submit", "true", code=2)["code"] == "agent_token"
        assert tool("/mcp", "finish_task", summary="s", markers=[result["receipt_marker"]])["task_completed"]
