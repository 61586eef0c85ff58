import json
import re

import pytest

from apps.agents.models import Awaited
from apps.campaigns import guide
from apps.campaigns.models import Attempt
from tests import sample
from tests.access import table


def rpc(api, method, **params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return api.post("/mcp", body, HTTP_ACCEPT="application/json, text/event-stream")


@pytest.fixture
def call_as(api_of):
    def make(caller):
        api = api_of(caller)

        def call(tool, **arguments):
            result = rpc(api, "tools/call", name=tool, arguments=arguments).json()["result"]
            document = json.loads(result["content"][0]["text"])
            assert (result["isError"], result["structuredContent"]) == ("error" in document, document)
            assert len(result["content"][0]["text"]) < 5000
            return document

        return call

    return make


def test_the_tools_are_listed_in_snake_case_and_need_a_token(api_of, person, client):
    listed = {tool["name"]: tool for tool in rpc(api_of(person("agent")), "tools/list").json()["result"]["tools"]}
    assert set(listed) == {name for name in table.TOOLS if not name.startswith("sii_")}
    assert "measure_command" in listed["campaign_start"]["inputSchema"]["properties"]
    client.force_login(person("browser").user)
    assert client.post("/mcp", {}, content_type="application/json").status_code == 401


def test_an_agent_is_told_what_to_send_and_sees_only_its_own(call_as, person, campaign_driver):
    call, stranger = call_as(person("agent")), call_as(person("stranger"))
    call("workspace_write", files=sample.files())
    assert call("workspace_read", path="repo/solver.py")["text"] == sample.solver()
    given = {**sample.SETTINGS, "python": None, "repo": "repo", "protocol": "protocol", "repetitions": 1}
    assert "did you mean metric_key" in call("campaign_start", **given, metric_kye="x")["error"]
    started = call("campaign_start", **given)
    campaign_driver.id = started["id"]

    which = {"directory": started["directory"], "wait_seconds": 0}
    assert call("campaign_round", **which, files={"solver.py": "[1]"})["pending"]["round"] == 1
    campaign_driver.finish(Attempt.objects.get())
    assert call("campaign_status", **which)["next_action"] == "resume"
    assert call("campaign_resume", campaign_id=campaign_driver.id, reason="a slip")["state"] == "active"
    assert call("campaign_recover", campaign_id=campaign_driver.id)["pending"] is None
    assert call("campaign_check", **which)["pending"]["kind"] == "check"
    assert "campaign_id" in call("campaign_status")["error"]

    assert (call("campaign_list")["count"], stranger("campaign_list")["count"]) == (1, 0)
    assert stranger("campaign_status", **which)["code"] == "campaign_not_found"
    assert stranger("campaign_final", campaign_id=campaign_driver.id)["code"] == "campaign_not_found"
    (session,) = call("session_list")["sessions"]
    assert stranger("workspace_read", session=session["id"], path="repo/solver.py")["code"] == "session_not_found"


def test_the_guide_is_a_resource_and_a_skill_and_names_only_tools_that_exist(api_of, person):
    api = api_of(person("agent"))
    (resource,) = rpc(api, "resources/list").json()["result"]["resources"]
    text = rpc(api, "resources/read", uri=resource["uri"]).json()["result"]["contents"][0]["text"]
    assert text.startswith(f"---\nname: {guide.NAME}\n")
    named = set(re.findall(r"`((?:campaign|benchmark|dispatch|compare)_\w+)`", text))
    assert len(named) > 10
    assert named <= {tool["name"] for tool in rpc(api, "tools/list").json()["result"]["tools"]}


def test_with_two_open_tasks_an_attempt_joins_only_the_one_that_is_named(call_as, person):
    call = call_as(person("agent"))
    call("workspace_write", files=sample.files())
    given = {**sample.SETTINGS, "python": None, "repo": "repo", "protocol": "protocol"}

    def joined(**named):
        started = call("campaign_start", **given)
        attempt = call("campaign_check", campaign_id=started["id"], wait_seconds=0, **named)["attempt_id"]
        return list(Awaited.objects.filter(target_id=attempt).values_list("task", flat=True))

    first = call("start_task", title="first")["task_id"]
    assert joined() == [first]
    call("start_task", title="second")
    assert (joined(), joined(task_id=first)) == ([], [first])
