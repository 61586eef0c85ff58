import pytest

from apps.campaigns.models import Attempt
from apps.projects import organise
from tests import sample

BODY = {
    "repo": "repo",
    "protocol": "protocol",
    "include": ["solver.py"],
    "measureCommand": sample.SETTINGS["measure_command"],
    "qualityCommand": sample.SETTINGS["quality_command"],
    "metricKey": "score",
    "direction": "minimize",
    "repetitions": 1,
    "env": {"my_Setting": "1"},
}


@pytest.fixture
def editor(person):
    return person("editor")


@pytest.fixture
def api(api_of, editor):
    api = api_of(editor)
    api.work = organise.default_session(editor)
    assert api.post(f"/api/sessions/{api.work.id}/files", {"files": sample.files()}).status_code == 200
    return api


def test_a_campaign_from_start_to_final(api, campaign_driver):
    started = api.post("/api/campaigns", BODY)
    assert started.status_code == 201, started.data
    campaign_driver.id, url = started.data["id"], f"/api/campaigns/{started.data['id']}"
    assert campaign_driver.campaign.plan.env["my_Setting"] == "1"

    body = {"files": {"solver.py": sample.solver(5, "print('hello')")}, "requestId": "one"}
    pending = api.post(f"{url}/rounds", body)
    assert (pending.status_code, pending.data["assessment"]) == (202, None)
    campaign_driver.finish(Attempt.objects.get())
    again = api.post(f"{url}/rounds", body)
    assert (again.status_code, again.data["assessment"]["improvementPct"]) == (200, pytest.approx(50))
    steps = api.get(f"{url}/attempts/{again.data['attemptId']}/steps").data
    assert (steps["results"][-1]["stdout"], steps["results"][-1]["result"]) == ("hello\n", '{"score": 5}')

    assert api.post(f"{url}/resume", {"reason": "r"}).data["code"] == "not_blocked"
    assert api.post(f"{url}/final", {"reason": "enough"}).status_code == 202
    campaign_driver.finish(campaign_driver.campaign.pending().get())
    assert api.post(f"{url}/recover").data["nextAction"] == "report"
    assert [attempt["kind"] for attempt in api.get(f"{url}/attempts").data["results"]] == ["round", "final"]
    listed = api.get("/api/campaigns?state=completed").data
    assert (list(listed), listed["results"][0]["finalVerdict"]) == (["count", "next", "previous", "results"], "PASS")
    assert b"+50.0%" in api.get(f"{url}/report", HTTP_ACCEPT="text/html").content


def test_a_scaffolded_config_starts(api):
    written = api.post("/api/campaigns/scaffold", {"directory": "starter"}).data
    assert api.post("/api/campaigns/scaffold", {"directory": "starter"}).status_code == 409
    started = api.post("/api/campaigns", {"config": written["config"], "rounds": 2})
    assert (started.status_code, started.data["roundLimit"], started.data["warnings"]) == (201, 2, [])


@pytest.mark.parametrize("name", ["repo", "protocol", "instructions", "directory", "config", "python", "input"])
def test_a_path_must_lie_in_the_workspace_or_a_granted_folder(api, campaign_driver, name):
    (campaign_driver.folder / "python").touch(0o755)
    (api.work.workspace / "link").symlink_to(campaign_driver.folder)
    for path in (str(campaign_driver.folder / "python"), "../../../work/python", "link/python"):
        reply = api.post("/api/campaigns", {**BODY, name: {"data": path} if name == "input" else path})
        assert (reply.status_code, reply.data["code"]) == (403, "path_not_allowed")


def test_a_granted_folder_never_opens_the_data_directory(api, campaign_driver, console, home, tmp_path):
    organise.grant_root(console, api.work.project, str(tmp_path))
    assert api.post("/api/campaigns", {**BODY, "repo": str(campaign_driver.repo)}).status_code == 201
    assert api.post("/api/campaigns", {**BODY, "repo": str(home), "include": "."}).status_code == 403
    for include in (".", "home/evidence"):
        reply = api.post("/api/campaigns", {**BODY, "repo": str(tmp_path), "include": include})
        assert "data directory" in reply.data["error"]
    (home / "secret-key").write_text("secret")
    reply = api.post("/api/campaigns", {**BODY, "repo": str(tmp_path), "include": "home/secret-key"})
    assert "data directory" in reply.data["error"]


@pytest.mark.parametrize(
    ("body", "code", "said"),
    [
        (b"{", "invalid_json", "not valid JSON"),
        (b"[" * 100_000, "invalid_json", "recursion"),
        (b'{"rounds": NaN}', "invalid_json", "not valid JSON"),
        (b'{"repo": "\\ud800"}', "invalid_json", "not valid JSON"),
        (b"[]", "invalid_arguments", "object"),
        (b'\xef\xbb\xbf{"metricKey": "k",\r\n"roundz": 1}', "invalid_arguments", "measureCommand: required"),
        (b" " * (33 * 2**20), "request_too_large", "32 MiB"),
    ],
    ids=range(7),
)
def test_a_bad_body_gets_the_one_shape_of_error(api, body, code, said):
    reply = api.post("/api/campaigns", body, content_type="application/json").json()
    assert (list(reply), reply["code"]) == (["error", "code", "details"], code)
    assert said in reply["error"]


@pytest.mark.long
def test_the_schema_describes_every_route_without_a_warning(api, tmp_path):
    from django.core.management import call_command

    call_command("spectacular", "--fail-on-warn", "--validate", "--file", tmp_path / "schema.yaml")
    schema = api.get("/api/schema?format=json").json()
    assert "measureCommand" in schema["components"]["schemas"]["StartCampaign"]["properties"]
    assert all(path.startswith("/api/") for path in schema["paths"])
    assert api.get("/api/docs").url.startswith("/sign-in")
    assert api.get("/api/campaigns/").json()["code"] == "not_found"


def test_a_withdrawn_grant_stops_the_campaigns_that_relied_on_it(api, campaign_driver, console):
    root = organise.grant_root(console, api.work.project, str(campaign_driver.folder))
    campaign = api.post("/api/campaigns", {**BODY, "repo": str(campaign_driver.repo)}).data["id"]
    organise.withdraw_root(console, root)
    assert api.post(f"/api/campaigns/{campaign}/rounds", {}).data["code"] == "grant_withdrawn"


def test_a_granted_home_never_opens_its_keys(api, campaign_driver, console, monkeypatch):
    monkeypatch.setenv("HOME", str(campaign_driver.repo))
    sample.write(campaign_driver.repo, {".ssh/key": "made up"})
    organise.grant_root(console, api.work.project, str(campaign_driver.repo))
    assert api.post("/api/campaigns", {**BODY, "input": {"key": str(campaign_driver.repo / ".ssh")}}).status_code == 403
    assert (
        "keys" in api.post("/api/campaigns", {**BODY, "repo": str(campaign_driver.repo), "include": "."}).data["error"]
    )


def test_a_fault_of_ours_has_the_shape_of_any_other_error(api, monkeypatch):
    monkeypatch.setattr(organise, "create_project", lambda *arguments: 1 / 0)
    api.raise_request_exception = False
    reply = api.post("/api/projects", {"name": "n"})
    assert (reply.status_code, reply.json()["code"]) == (500, "server_error")
    assert api.delete(f"/api/projects/{api.work.project_id}/members/a%00").json()["code"] == "not_found"
