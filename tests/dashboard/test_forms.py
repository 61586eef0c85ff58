"""Forms that are sent twice, that cannot be undone, and that manage the lab."""

import re

import pytest

from apps.accounts import tokens
from apps.accounts.models import Token, User
from apps.experiments.models import Experiment
from apps.knowledge import library
from apps.knowledge.arguments import AddArguments
from apps.ledger.models import Event, Request
from apps.methods.models import Scope
from apps.projects import organise, selection
from apps.projects.arguments import ProjectArguments, SessionArguments
from apps.projects.models import Project, Session
from apps.runners.models import Environment, Host
from tests.dashboard.reading import fields, link, words


@pytest.fixture
def project(console):
    return organise.create_project(console, ProjectArguments(name="Optics"))


def test_a_form_that_is_sent_twice_is_carried_out_once(signed_in, fake_agents):
    task = fake_agents.task()
    for url, form, rows in [
        ("/projects/new", {"name": "Twice"}, Project.objects.filter(name="Twice")),
        (f"/projects/{task.project_id}/sessions/new", {"title": "Twice"}, Session.objects.filter(title="Twice")),
        (f"/tasks/{task.id}/resume", {"message": "Twice"}, Event.objects.filter(kind="task.told")),
    ]:
        assert len({signed_in.post(url, form | {"submission": "a"}).url for _ in range(2)}) == rows.count() == 1
        signed_in.post(url, form | {"submission": "b"})
        assert rows.count() == 2
    Request.objects.update(receipt={})  # as while the first is still being answered
    assert "no answer yet" in words(signed_in.post(url, form | {"submission": "a"}, follow=True))
    assert rows.count() == 2


def test_a_refused_form_says_so_each_time_and_can_be_sent_again(signed_in, project, person):
    url, form = f"/projects/{project.id}/members", {"user": "late", "role": "viewer", "submission": "a"}
    assert all("No active user" in words(signed_in.post(url, form, follow=True)) for _ in range(2))
    person("late"), signed_in.post(url, form)
    assert project.memberships.count() == 2


def test_reloading_a_secrets_page_makes_no_other_and_says_how_to_get_one(signed_in, project):
    for url, form in [
        ("/account", {"name": "laptop"}),
        (f"/projects/{project.id}/webhook", {"url": "http://127.0.0.1:1/"}),
        ("/scopes/new", {"method": "raven-host", "scope_id": "s"}),
    ]:
        first, count = signed_in.post(url, form | {"submission": "a"}), Event.objects.count()
        assert (first.status_code, "no-store" in first["Cache-Control"]) == (201, True)
        again = signed_in.post(url, form | {"submission": "a"}, follow=True)
        assert ("issue a new one" in words(again), Event.objects.count()) == (True, count)
    assert (Token.objects.count(), "Issue new tokens" in words(again)) == (1, True)
    scope = Scope.objects.get()
    old = list(scope.tokens.values_list("pk", flat=True))
    assert "sdm_" in signed_in.post(f"/scopes/{scope.id}/tokens").text
    assert scope.tokens.filter(revoked_at=None).count() == scope.tokens.exclude(pk__in=old).count() == len(old)


def test_what_cannot_be_undone_asks_first(signed_in, fake_agents, agent, campaign_driver, person):
    organise.set_role(fake_agents.caller, fake_agents.project, person("guest").user, "viewer")
    tokens.issue(fake_agents.caller.user)
    run = fake_agents.turn(task := fake_agents.task(), lambda agent: agent.submit("a", required_for_task=False))
    for url, buttons in {
        f"/experiments/{run}": {"Stop it"},
        task.get_absolute_url(): {"Cancel the Task"},
        task.profile.get_absolute_url(): {"Delete"},
        f"/campaigns/{campaign_driver.start().round().id}": {"Run the final"},
        fake_agents.project.get_absolute_url(): {"Remove"},
        f"/tasks/{agent.task_id}": {"Mark as finished"},
        "/account": {"Revoke"},
    }.items():
        assert buttons <= set(re.findall(r'<button data-confirm="[^>]*>([^<]*)', signed_in.get(url).text))


def test_an_experiment_takes_parameters_and_links_to_its_files_and_session(signed_in, fake_agents):
    (fake_agents.session.workspace / "study").mkdir(parents=True)
    url = signed_in.post("/start", {"go": "experiment"}).url
    form = fields(signed_in.get(url, {"args": "job", "directory": "study"})) | {"platform": "toy"}
    refused = signed_in.post(url, form | {"params": "lr"})
    assert ("NAME=VALUE." in words(refused), fields(refused)["args"]) == (True, "job")
    page = signed_in.post(url, form | {"params": "lr=0.1\r\nopt = adam"}, follow=True)
    assert Experiment.objects.get().params == {"lr": 0.1, "opt": "adam"}
    assert link(page, "study/") == f"{link(page, 'Default')}/files?folder=study"

    after_back = signed_in.post(url, form | {"params": "lr=0.2"})
    assert "Send it again" in words(after_back)
    signed_in.post(url, fields(after_back))
    assert Experiment.objects.count() == 2


def test_a_superuser_invites_a_colleague_but_gets_no_link_to_an_account_in_use(signed_in, project):
    def invite():
        return signed_in.post(f"/projects/{project.id}/invite", {"user": "ada", "role": "editor"}, follow=True)

    earlier, secret = (re.search(r"/sign-in/([\w-]+)", invite().text)[1] for _ in range(2))
    assert tokens.owner_of_link(earlier) is None
    in_use = tokens.issue(User.objects.get(username="ada"))[0]
    assert "has an account already" in words(invite())
    in_use.delete()
    (colleague := type(signed_in)()).post(f"/sign-in/{secret}")
    assert "Optics" in words(colleague.get("/"))
    assert (project.memberships.get(user__username="ada").role, User.objects.count()) == ("editor", 2)
    assert "has an account already" in words(invite())


def test_staff_grant_and_withdraw_a_folder(signed_in, project, tmp_path):
    url = f"/projects/{project.id}/roots"
    assert "not the full path" in words(signed_in.post(url, {"folder": "data"}, follow=True))
    signed_in.post(url, {"folder": str(tmp_path), "read_only": "on"})
    assert project.roots.get().read_only
    signed_in.post(f"{url}/withdraw", {"folder": str(tmp_path)})
    assert not project.roots.exists()


def test_an_archived_project_takes_no_work_and_comes_back_as_it_was(signed_in, console, project, api):
    old, current = (organise.create_session(console, project, SessionArguments(title=name)) for name in "ab")
    organise.set_archived(console, old, True)
    signed_in.post(f"/projects/{project.id}/rename", {"name": "Lenses"})
    assert "Lenses" in words(page := signed_in.post(f"/projects/{project.id}/archive", follow=True))
    assert "is archived" in words(page)
    for url, body in [
        ("/api/experiments", {"args": ["true"], "session": current.id}),
        (f"/api/projects/{project.id}/sessions", {"title": "c"}),
        (f"/api/sessions/{current.id}/restore", {}),
    ]:
        assert api.post(url, body).json()["code"] == "project_archived"
    signed_in.post(f"/projects/{project.id}/restore")
    assert dict(project.sessions.values_list("title", "archived")) == {"a": True, "b": False}
    default = organise.default_session(console).project_id
    assert api.post(f"/api/projects/{default}/archive").json()["code"] == "default_project"


def test_the_header_finds_by_name_or_id_and_only_for_members(signed_in, fake_agents, campaign_driver, person):
    attempt = campaign_driver.start(name="Fast zebra").submit()
    run = fake_agents.turn(fake_agents.task(title="Zebra study"), lambda agent: agent.submit("zebra-1"))
    library.add(fake_agents.caller, fake_agents.project, AddArguments(name="zebra.md"), b"Stripes.")
    found = signed_in.get("/find", {"q": " ZEBRA "})
    for name in ("Fast zebra", "Zebra study", "zebra-1", "zebra.md"):
        assert signed_in.get(link(found, name)).status_code == 200
    assert "Zebra study" not in words(signed_in.get("/find", {"q": "zebra fast"}))
    assert signed_in.get("/find", {"q": run}).url == f"/experiments/{run}"
    assert signed_in.get("/find", {"q": attempt.id}).url.startswith(f"/campaigns/{campaign_driver.id}")
    signed_in.force_login(person("outsider").user)
    for sought in ("zebra", run, attempt.id, "\0"):
        assert "Nothing in your Projects" in words(signed_in.get("/find", {"q": sought}))


def test_a_machine_that_is_restricted_for_this_user_is_not_offered(signed_in, fake_agents, person):
    Host.objects.create(name="big-box", port=22, state="connected", restricted=True)
    selection.select(fake_agents.caller, fake_agents.project, ["big-box"])
    url = fake_agents.session.get_absolute_url()
    assert "can use now: local, big-box" in words(signed_in.get(url))
    organise.set_role(fake_agents.caller, fake_agents.project, guest := person("guest").user, "editor")
    signed_in.force_login(guest)
    assert "can use now: local restricted big-box is selected, but is limited" in words(signed_in.get(url))
    for page in ("experiments/new", "sweeps/new", "tasks/new", "files"):
        assert "big-box" not in words(signed_in.get(f"{url}/{page}"))


def test_a_failed_install_leaves_the_environment_shown_as_usable(signed_in, console):
    environment = Environment.objects.create(name="env", runner="local", language="python", created_by=console.user)
    for number, state in ((4, "failed"), (3, "ready")):
        environment.current = environment.revisions.create(
            number=number, asked=[], state=state, created_by=console.user
        )
    environment.save()
    assert "env usable: revision 3 revision 4 failed" in words(signed_in.get("/settings/environments"))
