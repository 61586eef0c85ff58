import base64
import json

import pytest

from apps.accounts import tokens
from apps.benchmarks import catalogue
from apps.version import __version__
from tests.benchmarks import toy
from tests.fake_agents import call
from tests.lab import Lab

WORK = {"title": "Toy <b>", "prompt": "Lower it.", "workspace": "/work/here", "max_minutes": 30, "pack": "toy"}


@pytest.fixture
def tool(campaign_driver):
    catalogue.register(campaign_driver.caller, str(toy.write(campaign_driver.folder / "toy")))
    secret = tokens.issue(campaign_driver.caller.user)[1]
    return lambda name, **arguments: call(secret, name, **arguments)


def test_a_job_is_opened_once_bound_once_and_only_its_campaigns_final_is_a_result(campaign_driver, tool, api, client):
    job = {"job": tool("dispatch_prepare", **WORK, request_id="r")["id"]}
    assert tool("dispatch_prepare", **WORK, request_id="r")["id"] == job["job"]
    binding = {**job, "host": "codex", "session_id": "thread-1", "receipt": {"threadId": "thread-1"}}
    assert tool("dispatch_bind", **binding)["code"] == tool("benchmark_start", pack="toy", **job)["code"]
    earlier = tool("benchmark_start", pack="toy", max_minutes=5)["id"]
    first, second = tool("dispatch_claim", **job), tool("dispatch_claim", **job)
    assert (first["may_create"], second["may_create"]) == (True, False)
    for words in (f"ScienceDiscovery {__version__}", "toy, version 1", "/mcp", "/work/here", "30 minutes", "Lower it."):
        assert words in first["prompt"]
    assert tool("dispatch_bind", **binding) == tool("dispatch_bind", **binding | {"receipt": "another"})
    assert tool("dispatch_bind", **binding | {"session_id": "thread-2"})["code"] == "already_bound"

    seen = {"verdict": "PASS", "usage": {"input_tokens": 7, "output_tokens": 3}}
    files = [{"name": "a.bin", "base64": base64.b64encode(b"\0\xff").decode()}, {"name": "notes.md", "text": "ü"}]
    for _ in range(2):
        reply = tool("dispatch_record", **job, observation=seen, artifacts=files)
    assert (reply["records"], reply["usage"]["input_tokens"], [file["size"] for file in reply["artifacts"]]) == (
        1,
        7,
        [2, 2],
    )
    odd = tool("dispatch_record", **job, observation="", artifacts=[{"name": "a", "base64": "YWJj-_-_"}])
    assert list(odd["details"]["fields"]) == ["observation", "artifacts.0.base64"]
    assert (reply["complete"], reply["final"], "incomplete" in reply["message"]) == (False, None, True)
    assert tool("dispatch_record", **job, observation="o", campaign_id=earlier)["code"] == "other_work"

    assert tool("benchmark_start", pack="toy", max_minutes=31, **job)["code"] == "over_budget"
    assert tool("benchmark_start", pack="moe-forward", **job)["code"] == "version_differs"
    campaign_driver.id = tool("benchmark_start", pack="toy", **job)["id"]
    assert (tool("benchmark_start", pack="toy", **job)["id"], campaign_driver.campaign.plan.max_minutes) == (
        campaign_driver.id,
        30,
    )
    campaign_driver.round()
    assert not tool("dispatch_status", **job)["complete"]
    campaign_driver.final()
    assert tool("dispatch_status", **job)["final"]["verdict"] == "FAIL"
    client.force_login(campaign_driver.caller.user)
    page = client.get(f"/dispatch-jobs/{job['job']}").text
    assert ("No gain is claimed" in page, "notes.md" in page, "Toy <b>" in page) == (True, True, False)
    assert api.get(f"/api/dispatch-jobs/{job['job']}/files/{campaign_driver.campaign.plan_sha256}").status_code == 404


def test_of_several_commands_at_once_only_one_may_create(tmp_path):
    lab = Lab(tmp_path).migrated()
    (tmp_path / "prompt.txt").write_bytes("\ufeffMake it faster.\r\n".encode())
    (tmp_path / "seen.json").write_bytes(b'\xef\xbb\xbf{"usage": {"input_tokens": 1, "output_tokens": 2}}')
    flags = ("--job", "job", "--prompt-file", "prompt.txt", "--workspace", ".", "--max-minutes", 10, "--title")
    prepared = lab.run("agents", "prepare", *flags, "T")
    assert lab.run("agents", "prepare", *flags, "Other", code=2)["code"] == "request_conflict"
    assert json.loads((tmp_path / "job/request.json").read_text())["id"] == prepared["id"]
    assert (tmp_path / "job/prompt.md").read_bytes().endswith(b"\n\nMake it faster.\n")
    racers = [lab.spawn("agents", "dispatch", "--job", "job") for _ in range(3)]
    assert sorted(json.loads(racer.communicate()[0])["may_create"] for racer in racers) == [False, False, True]
    kept = lab.run("agents", "record", "--job", "job", "--observation", "seen.json", "--artifact", "prompt.txt")
    assert (kept["usage"]["output_tokens"], kept["artifacts"][0]["size"]) == (2, 20)
