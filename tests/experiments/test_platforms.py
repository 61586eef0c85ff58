"""Platforms' settings, polling in bulk, and usage."""

import csv
import io
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from apps.accounts.users import create_user
from apps.agents.arguments import StartArguments
from apps.experiments.lifecycle import watch
from apps.experiments.models import Account, Resource, Setup
from apps.experiments.setup.acceptance import Acceptance
from apps.projects import organise
from tests.fake_agents import Outsider, Toy, crash


def test_staff_configure_and_others_only_see_whether_they_can_use_it(agent, fake_agents, api, api_of, person):
    member = api_of(caller := person("member"))
    organise.set_role(fake_agents.caller, fake_agents.project, caller.user, "editor")
    running, order = agent.toy("a"), {"args": ["job"], "platform": "toy", "session": fake_agents.session.id}
    assert [
        member.patch("/api/platforms/toy", {}).status_code,
        member.post("/api/platforms/toy/check").status_code,
    ] == [403] * 2

    api.patch("/api/platforms/toy", {"restricted": True})
    assert member.post("/api/experiments", order).json()["code"] == "platform_restricted"
    api.patch("/api/platforms/toy", {"allowedUsers": ["member"]})
    assert member.post("/api/experiments", order).status_code == 201
    fake_agents.toy.on_query = crash
    fake_agents.poll()
    mine, theirs = (client.get("/api/platforms/toy").json() for client in (api, member))
    account = mine["accounts"][0]
    assert (mine["state"], account["watched"], account["failures"], account["error"]) == (
        "failing",
        2,
        1,
        "It was killed.",
    )
    assert (theirs["accounts"][0]["error"], theirs["allowedUsers"], theirs["settings"]) == (None, None, None)

    fake_agents.toy.on_query = lambda: None
    api.patch("/api/platforms/toy", {"enabled": False})
    assert (agent.toy("b")["code"], agent("sii_read_knowledge")["platforms"]) == (
        "platform_disabled",
        ["runner", "slurm"],
    )
    fake_agents.end("a")
    assert agent.get(running)["experiment"]["status"] == "succeeded"


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"billingProjct": "a"}, "did you mean billingProject"),
        ({"workspaceRoot": "shared"}, "workspaceRoot: give a whole path"),
        ({"variables": ["LD_PRELOAD=x"]}, "variables.0"),
    ],
)
def test_bad_settings_are_named_and_change_nothing(api, given, says):
    assert says in api.patch("/api/platforms/inspire", {"enabled": False, "settings": given}).json()["error"]
    assert not Setup.objects.exists()


def test_the_page_and_the_admin(client, api, agent, fake_agents, tmp_path, person):
    client.force_login(create_user("keeper", staff=True))
    (tmp_path / "SKILL.md").write_bytes("\ufeff启智\r\n".encode())
    form = {"enabled": "on", "proxy": "none", "guides": tmp_path, "shared_paths": "/a/\r\n\r\n /b"}
    assert "Give a whole path" in client.post("/platforms/inspire", form | {"program": "x"}).text
    assert client.post("/platforms/inspire", form | {"billing_project": "<b>训练"}).status_code == 302
    assert Setup.objects.get().settings == {
        "guides": str(tmp_path),
        "shared_paths": ["/a", "/b"],
        "billing_project": "<b>训练",
    }
    assert "&lt;b&gt;训练" in client.get("/platforms/inspire").text
    assert (
        api.patch("/api/platforms/inspire", {"settings": {"sharedPaths": None}}).json()["settings"]["sharedPaths"] == []
    )
    guide = agent("sii_read_knowledge", platform="inspire", path="SKILL.md")
    assert (guide["text"], guide["documents"]) == ("启智\n", ["SKILL.md", "server/SKILL.md", "services.md"])

    assert "It has " in client.post("/platforms/runner/check", follow=True).text
    assert "not set up" in client.get("/platforms").text
    agent.toy("a")
    fake_agents.toy.on_query = crash
    fake_agents.poll(), fake_agents.poll()
    assert "2 in a row" in client.get("/platforms").text
    assert "It was killed." in client.get("/admin/experiments/account/").text
    client.post("/admin/experiments/account/", {"action": "due", "_selected_action": [Account.objects.get().pk]})
    assert Resource.objects.get().due_at <= timezone.now()
    client.post("/admin/experiments/setup/", {"action": "switched-off", "_selected_action": ["toy"]})
    assert api.get("/api/platforms/toy").json()["state"] == "off"
    client.force_login(person("member").user)
    assert (client.get("/platforms/inspire").status_code, "It was killed" in client.get("/platforms").text) == (
        403,
        False,
    )


def test_a_required_sandbox_keeps_slurm_off_until_staff_allow_it(agent, api, settings):
    settings.SANDBOX = "required"
    assert "Slurm's jobs have none" in agent.submit("slurm", ["--wrap", "true"], "r")["error"]
    api.patch("/api/platforms/slurm", {"settings": {"outsideSandbox": True}})
    assert "sinfo" in agent("sii_command", platform="slurm", args=["help"])["output"]


@pytest.mark.long
def test_a_round_costs_the_same_queries_for_any_number_that_stay_or_fail(agent, fake_agents):
    def queries(*behaviours):
        Resource.objects.update(failures=0)
        counts = []
        for fake_agents.toy.on_query in behaviours:
            with CaptureQueriesContext(connection) as captured:
                fake_agents.poll()
            counts.append(len(captured))
        return counts

    agent.toy("first")
    few = queries(list, crash, crash, crash, list)
    for number in range(12):
        agent.toy(f"n{number}")
    assert queries(list, crash, crash, crash, list) == few
    assert Resource.objects.values("due_at").distinct().count() == 1


def test_submissions_join_their_accounts_round_and_a_failing_platform_is_asked_once(agent, fake_agents, settings):
    settings.SII_REFRESH_MS = 10**9 - 1
    fake_agents.toy.batch_size = 2
    for name in "abcde":
        agent.toy(name)
    watch.poll(Account.objects.get().pk)
    assert (fake_agents.toy.queries, len(set(Resource.objects.values_list("due_at", flat=True)))) == ([], 1)
    fake_agents.toy.on_query = crash
    fake_agents.poll()
    assert (fake_agents.toy.queries, set(Resource.objects.values_list("status", "failures"))) == ([2], {("running", 1)})


def test_a_completion_file_ends_a_service_while_its_platform_is_down(agent, fake_agents):
    reply = agent.toy("a", "notebook", completion_file="done.json")
    (agent.directory / "done.json").write_text('{"run_id": "a", "exit_code": 0}')
    fake_agents.toy.on_query = crash
    fake_agents.poll()
    assert (agent.get(reply)["experiment"]["status"], Resource.objects.get().status) == ("succeeded", "running")


def test_usage_by_day_and_as_csv(agent, fake_agents, api, client):
    for name, gpus in (("=old", 8), ("long", 2), ("unsized", None)):
        agent.toy(name, gpus=gpus)
    fake_agents.end("=old", "long")
    midnight, hour = timezone.localtime().replace(hour=0, minute=0, second=0, microsecond=0), timedelta(hours=1)
    for name, start, end in (("=old", -2400, -2399), ("long", -30, -20)):
        Resource.objects.filter(name=name).update(
            cpus=4, started_at=midnight + start * hour, ended_at=midnight + end * hour
        )
    agent("run_command", args=["true"], cpus=1)
    base = f"/api/projects/{fake_agents.project.id}/usage"
    whole, recent = (api.get(f"{base}/summary", days).json() for days in ({}, {"days": 2}))
    assert [
        (round(one["gpuHours"]), round(one["cpuHours"]), one["count"], one["unsized"]) for one in (whole, recent)
    ] == [
        (28, 44, 4, 1),
        (8, 16, 3, 1),
    ]
    assert [round(day["gpuHours"], 6) for day in whole["byDay"]] == [8, 12, 8, 0]
    rows = list(csv.DictReader(io.StringIO(api.get(f"{base}.csv").text)))
    assert [(row["name"], row["gpu_hours"]) for row in rows] == [
        ("'=old", "8.0"),
        ("long", "20.0"),
        ("unsized", ""),
        ("true", "0.0"),
    ]
    assert api.get(f"{base}.csv", {"days": "0"}).status_code == 400
    client.force_login(fake_agents.caller.user)
    page = client.get(f"/projects/{fake_agents.project.id}/usage")
    assert [use.name for use, _ in page.context["largest"]] == ["long", "true", "unsized"]


def test_the_runner_platform_passes_its_acceptance(fake_agents):
    report = Acceptance(fake_agents.caller, "runner", [], StartArguments(title="t"), 30).run()
    assert [check.passed for check in report.checks] == [True] * 7, report


def test_a_cancel_that_keeps_failing_backs_off_and_an_unseen_run_has_unknown_hours(agent, fake_agents, api):
    reply, fake_agents.toy.cancel = agent.toy("a", gpus=1), crash
    agent("sii_cancel_experiment", experiment_id=reply["experiment"]["id"])
    fake_agents.poll(), fake_agents.poll(), fake_agents.poll()
    assert agent.get(reply)["monitoring"]["query_failures"] == 3
    Resource.objects.update(started_at=None)
    fake_agents.end("a")
    summary = api.get(f"/api/projects/{fake_agents.project.id}/usage/summary").json()
    assert (summary["count"], summary["unsized"]) == (1, 1)
    assert api.get(f"/api/projects/{fake_agents.project.id}/usage.csv", HTTP_ACCEPT="text/csv").status_code == 200


def test_the_usage_of_a_job_ends_when_its_login_node_is_deleted(agent, fake_agents):
    agent.toy("a"), fake_agents.poll()
    fake_agents.toy.on_query, fake_agents.toy.on_runners = crash, True  # and no machine has its account's name
    fake_agents.poll(), fake_agents.poll(), fake_agents.poll()
    resource = Resource.objects.get()
    assert (resource.status, bool(resource.ended_at), "was deleted" in resource.detail) == ("unknown", True, True)


def test_a_person_watches_a_job_of_their_own_which_holds_up_the_project_only_while_it_lives(agent, fake_agents, api):
    fake_agents.toy.states["mine"] = "running"
    named = {"kind": "job", "name": "mine", "workspace": "main", "platform": "toy", "session": fake_agents.session.id}
    assert api.post("/api/experiments/register", named).status_code == 201
    assert agent("complete_project", summary="s")["code"] == "tasks_unfinished"
    fake_agents.end("mine")
    assert agent("complete_project", summary="s")["task_completed"]


@pytest.mark.parametrize(("unique_names", "code"), [(False, "name_taken"), (True, None)])
def test_two_projects_share_a_name_only_where_the_platform_makes_its_own(
    agent, fake_agents, api, monkeypatch, unique_names, code
):
    monkeypatch.setattr(Toy, "unique_names", unique_names)
    project = api.post("/api/projects", {"name": "Other"}).json()["id"]
    other = Outsider(fake_agents, session_id=api.post(f"/api/projects/{project}/sessions", {"title": "t"}).json()["id"])
    agent.toy("a")
    assert other.toy("a").get("code") == code
