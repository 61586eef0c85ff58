import importlib
import re
import sys

import pytest
from django.db import connection
from django.db.migrations.loader import MigrationLoader

from apps.agents.arguments import HarnessArguments, ProfileArguments, ResumeArguments, TaskArguments
from apps.agents.lifecycle import control, create
from apps.agents.models import Harness, Task
from apps.agents.setup import harness_access, profiles
from apps.errors import Refusal
from apps.ledger.models import Event
from apps.projects import organise
from apps.projects.arguments import ProjectArguments, SessionArguments
from apps.projects.models import Role


def usable(project):
    return [harness.name for harness in harness_access.usable(project.id)]


def set_up(caller, name, **more):
    return profiles.set_harness(caller, HarnessArguments(name=name, command=[sys.executable], **more))


def trail():
    events = Event.objects.filter(kind__in=["harness.allowed", "harness.withdrawn"]).order_by("id")
    return list(events.values_list("kind", "subject", "actor", "data"))


def test_an_editor_gets_no_profile_and_no_task_until_staff_allow_the_project(fake_agents, person, api_of):
    editor = person("editor")
    session, api = organise.default_session(editor), api_of(editor)
    agents, profile = f"/api/projects/{session.project_id}/agents", {"name": "a", "harness": "claude"}
    for reply in (api.post(agents, profile), api.post(f"{agents}/import", {"agents": [profile]})):
        assert (reply.status_code, reply.json()["code"]) == (403, "harness_not_allowed")
        assert f"harness allow claude --project {session.project_id}`" in reply.json()["error"]
    with pytest.raises(Refusal, match="Only staff"):
        harness_access.allow(editor, "claude", [session.project_id])

    harness_access.allow(fake_agents.caller, "claude", [session.project_id])
    assert api.post(agents, profile).status_code == 201
    assert api.post(f"/api/sessions/{session.id}/tasks", {"prompt": "p", "agent": "a"}).status_code == 201
    harness_access.withdraw(fake_agents.caller, "claude", [session.project_id])
    refused = api.post(f"/api/sessions/{session.id}/tasks", {"prompt": "p", "agent": "a"})
    assert refused.json()["code"] == "harness_not_allowed"
    whom = {"project": session.project_id}
    assert trail() == [(f"harness.{act}", "claude", "admin", whom) for act in ("allowed", "withdrawn")]


def test_a_project_of_staff_alone_needs_no_entry(fake_agents, person):
    member = person("member").user
    organise.set_role(fake_agents.caller, fake_agents.project, person("colleague", is_staff=True).user, Role.OWNER)
    organise.set_role(fake_agents.caller, fake_agents.project, person("former", is_active=False).user, Role.EDITOR)
    organise.set_role(fake_agents.caller, fake_agents.project, member, Role.VIEWER)
    assert usable(fake_agents.project) == ["claude"]
    organise.set_role(fake_agents.caller, fake_agents.project, member, Role.EDITOR)
    assert usable(fake_agents.project) == []
    set_up(fake_agents.caller, "codex", every_project=True)
    assert usable(fake_agents.project) == ["codex"]


def test_a_task_pauses_before_its_next_turn_and_goes_on_once_the_project_is_allowed(fake_agents, person):
    task = fake_agents.task()
    fake_agents.turn(task, lambda agent: agent.defer(agent.submit("a")))
    organise.set_role(fake_agents.caller, fake_agents.project, person("editor").user, Role.EDITOR)
    set_up(fake_agents.caller, "codex", every_project=True)
    profiles.change_profile(fake_agents.caller, task.profile, {"harness": "codex"})  # its conversation stays in claude
    fake_agents.end("a")
    assert fake_agents.turn(task, lambda agent: "it ran") is None
    assert fake_agents.state(task) == "harness_not_allowed"
    assert f"harness allow claude --project {fake_agents.project.id}`. Then resume" in task.attention

    harness_access.allow(fake_agents.caller, "claude", [fake_agents.project.id])
    control.resume(fake_agents.caller, task, ResumeArguments())
    assert fake_agents.turn(task, lambda agent: agent.finish())["task_completed"]


def test_a_profile_made_before_its_harness_was_set_up_gains_nothing(fake_agents, person):
    editor = person("editor")
    session = organise.default_session(editor)
    profiles.save_profile(editor, session.project, ProfileArguments(name="early", harness="codex"))
    task = create.create_task(editor, session, TaskArguments(prompt="p", agent="early"))
    set_up(fake_agents.caller, "codex")
    fake_agents.turn(task)
    assert fake_agents.state(task) == "harness_not_allowed"


def test_the_admin_sets_the_list_and_the_profile_form_offers_what_is_allowed(fake_agents, person, client):
    editor = person("editor")
    project = organise.default_session(editor).project
    new_profile, change = f"/projects/{project.id}/agents/new", "/admin/agents/harness/codex/change/"
    set_up(fake_agents.caller, "codex")

    def offered():
        client.force_login(editor.user)
        return re.findall(r'<option value="(claude|codex|dsh)"', client.get(new_profile).text)

    def save(**access):
        client.force_login(fake_agents.caller.user)
        assert client.post(change, {"protocol": "codex", "program": sys.executable, **access}).status_code == 302

    assert offered() == []
    assert f"harness allow NAME --project {project.id}" in client.get(new_profile).text
    save(allowed_projects=[project.id])
    assert f'value="{project.id}" selected' in client.get(change).text
    assert offered() == ["codex"]
    form = {"name": "typed", "harness": "claude", "role": "worker", "file_scope": "workspace"}
    refused = client.post(new_profile, form).text
    assert ("may not use the harness" in refused, 'value="typed"' in refused) == (True, True)
    save(allow_every_project="on")
    assert offered() == ["codex"]
    save()
    assert offered() == []
    assert [kind.removeprefix("harness.") for kind, *_ in trail()] == ["allowed", "withdrawn"] * 2


def test_the_commands_allow_list_and_withdraw(cli):
    first, second = (cli.run("project", "create", name)["id"] for name in "AB")
    set_it = ("harness", "set", "codex", "--program", sys.executable)
    assert cli.run(*set_it, "--project=prj_none", code=2)["code"] == "project_not_found"
    assert cli.run("harness", "allow", "codex", "--project", first, code=2)["code"] == "harness_not_found"
    assert cli.run(*set_it, "--project", first)["projects"] == [first]
    assert cli.run("harness", "allow", "codex", code=2)["code"] == "invalid_arguments"
    cli.run("harness", "allow", "codex", "--project", second, "--every-project")
    kept = cli.run(*set_it)
    assert (kept["projects"], kept["every_project"]) == ([first, second], True)
    withdraw = ("harness", "withdraw", "codex", "--project", first)
    assert cli.run(*withdraw, code=2)["code"] == "every_project_allowed"
    cli.run(*withdraw, "--every-project")
    assert cli.run(*withdraw, code=2)["code"] == "project_not_allowed"
    (listed,) = cli.run("harness", "list")["harnesses"]
    assert (listed["projects"], listed["every_project"]) == ([second], False)


def test_an_upgrade_allows_only_what_open_tasks_need(fake_agents, person):
    editor, projects = person("editor").user, {}
    set_up(fake_agents.caller, "codex")
    for name in ("queued", "asleep", "ended", "of staff"):
        projects[name] = project = organise.create_project(fake_agents.caller, ProjectArguments(name=name))
        fake_agents.profile("worker", project, harness="codex")
        fake_agents.task(organise.create_session(fake_agents.caller, project, SessionArguments(title="s")))
        if name != "of staff":
            organise.set_role(fake_agents.caller, project, editor, Role.EDITOR)
    Task.objects.filter(project=projects["asleep"]).update(state="waiting", harness="claude", native_id="c")
    Task.objects.filter(project=projects["ended"]).update(state="completed")

    name = "0003_allow_harnesses_in_use"
    models_then = MigrationLoader(connection).project_state(("agents", name)).apps
    importlib.import_module(f"apps.agents.migrations.{name}").allow_harnesses_in_use(models_then, None)
    allowed = {(row.name, project.name) for row in Harness.objects.all() for project in row.projects.all()}
    assert allowed == {("codex", "queued"), ("claude", "asleep")}
    assert (len(trail()), Harness.objects.filter(every_project=True).count()) == (2, 0)
