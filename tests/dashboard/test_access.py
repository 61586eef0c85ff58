"""Who may do what, on every route that belongs to a Project."""

import re

import pytest
from django.urls import URLResolver, get_resolver

from apps.benchmarks import dispatch
from apps.benchmarks.arguments import PrepareArguments
from apps.campaigns import compare
from apps.campaigns.arguments import RunArguments as TwoCommands
from apps.experiments import commands
from apps.experiments.arguments import RunArguments
from apps.knowledge import library
from apps.knowledge.arguments import AddArguments
from apps.ledger.models import Event
from apps.projects import organise
from apps.projects.models import Role

VIEWER, EDITOR, OWNER = Role
NEW_PAGES = (
    "sessions/<session_id>/experiments/new",
    "sessions/<session_id>/tasks/new",
    "projects/<project_id>/agents/new",
)
ROUTES = {
    "GET projects/<project_id>": VIEWER,
    "POST projects/<project_id>/sessions/new": EDITOR,
    "POST projects/<project_id>/members": OWNER,
    "GET sessions/<session_id>": VIEWER,
    "GET sessions/<session_id>/campaigns/new": EDITOR,
    "POST sessions/<session_id>/campaigns/new": EDITOR,
    "POST sessions/<session_id>/archive": EDITOR,
    "POST sessions/<session_id>/restore": EDITOR,
    "GET campaigns/<campaign_id>": VIEWER,
    **{f"GET campaigns/<campaign_id>/{page}": VIEWER for page in ("report", "progress", "attempts/<attempt_id>")},
    "GET campaigns/<campaign_id>/attempts/<attempt_id>/steps": VIEWER,
    **{f"POST campaigns/<campaign_id>/{action}": EDITOR for action in ("round", "final", "check", "resume")},
    **{f"GET api/projects/<id>{part}": VIEWER for part in ("", "/events", "/members", "/sessions")},
    "PATCH api/projects/<id>": OWNER,
    "POST api/projects/<id>/members": OWNER,
    "DELETE api/projects/<id>/members/<user>": OWNER,
    "POST api/projects/<id>/sessions": EDITOR,
    "GET api/sessions/<id>": VIEWER,
    "PATCH api/sessions/<id>": EDITOR,
    **{f"POST api/sessions/<id>/{action}": EDITOR for action in ("archive", "restore", "files")},
    **{f"GET api/campaigns/<id>{part}": VIEWER for part in ("", "/report", "/attempts", "/attempts/<attempt>/steps")},
    **{f"POST api/campaigns/<id>/{act}": EDITOR for act in ("rounds", "final", "check", "resume", "recover")},
    **{f"{method} {page}": EDITOR for method in ("GET", "POST") for page in NEW_PAGES},
    **{f"POST projects/<project_id>/{form}": OWNER for form in ("webhook", "experiment-policy")},
    "POST projects/<project_id>/reopen": EDITOR,
    **{f"GET projects/<project_id>/{page}": VIEWER for page in ("sweep", "usage")},
    **{f"GET api/projects/<id>/usage{form}": VIEWER for form in ("/summary", ".csv")},
    "GET projects/<project_id>/library": VIEWER,
    "POST projects/<project_id>/documents": EDITOR,
    **{f"GET projects/<project_id>/documents/<document_id>{part}": VIEWER for part in ("", "/passages/<number>")},
    "POST projects/<project_id>/documents/<document_id>/remove": EDITOR,
    **{f"GET api/projects/<id>/documents{part}": VIEWER for part in ("", "/<document>", "/<document>/content")},
    "POST api/projects/<id>/documents": EDITOR,
    "DELETE api/projects/<id>/documents/<document>": EDITOR,
    "POST api/projects/<id>/library/search": VIEWER,
    "POST api/campaigns/<id>/knowledge": EDITOR,
    **{f"GET campaigns/<campaign_id>/{file}": VIEWER for file in ("patch", "evidence")},
    **{f"GET api/campaigns/<id>/{file}": VIEWER for file in ("export", "patch", "evidence")},
    "POST campaigns/<campaign_id>/auto": EDITOR,
    "POST api/campaigns/<id>/auto": EDITOR,
    "GET api/runs/<id>": VIEWER,
    **{f"GET dispatch-jobs/<job_id>{part}": VIEWER for part in ("", "/files/<sha256>")},
    **{f"GET api/dispatch-jobs/<id>{part}": VIEWER for part in ("", "/files/<sha256>")},
    **{f"POST api/dispatch-jobs/<id>/{act}": EDITOR for act in ("dispatch", "bind", "records")},
    **{f"GET {kind}s/<{kind}_id>": VIEWER for kind in ("scope", "artifact", "authorization")},
    "POST scopes/<scope_id>/jobs/<job_id>/cancel": EDITOR,
    **{f"POST authorizations/<authorization_id>/{act}": EDITOR for act in ("grant", "refuse", "again")},
    **{f"GET api/scopes/<id>{part}": VIEWER for part in ("", "/ledger", "/jobs", "/authorizations")},
    **{f"POST api/scopes/<id>/{act}": EDITOR for act in ("tokens", "jobs/<job>/cancel")},
    **{f"POST api/authorizations/<id>/{act}": EDITOR for act in ("grant", "refuse")},
    "GET api/artifacts/<id>": VIEWER,
    "GET agents/<profile_id>": VIEWER,
    "POST agents/<profile_id>": EDITOR,
    **{f"GET tasks/<task_id>{part}": VIEWER for part in ("", "/receipts/<receipt_id>")},
    "POST tasks/<task_id>/steer": EDITOR,
    **{f"GET experiments/<experiment_id>{part}": VIEWER for part in ("", "/log", "/answers/<event_id>")},
    "POST experiments/<experiment_id>/steer": EDITOR,
    **{f"GET api/projects/<id>/{part}": VIEWER for part in ("agents", "agents/export", "agents/<agent>")},
    **{f"GET api/projects/<id>/{part}": VIEWER for part in ("usage", "experiment-policy", "experiments.csv")},
    **{f"POST api/projects/<id>/{part}": EDITOR for part in ("agents", "agents/import", "reopen")},
    **{f"{method} api/projects/<id>/agents/<agent>": EDITOR for method in ("PATCH", "DELETE")},
    **{f"{method} api/projects/<id>/webhook": OWNER for method in ("PUT", "GET", "DELETE")},
    "PATCH api/projects/<id>/experiment-policy": OWNER,
    **{f"GET api/{kind}s/<id>/settings": VIEWER for kind in ("project", "session")},
    **{f"PATCH api/{kind}s/<id>/settings": EDITOR for kind in ("project", "session")},
    **{f"POST {kind}s/<{kind}_id>/settings": EDITOR for kind in ("project", "session")},
    **{f"POST {kind}s/<{kind}_id>/runners": EDITOR for kind in ("project", "session")},
    "GET sessions/<session_id>/files": VIEWER,
    "POST sessions/<session_id>/files": EDITOR,
    **{
        f"GET api/sessions/<id>/{part}": VIEWER
        for part in ("commands", "syncs", "runner-files", "workspace", "workspace/download")
    },
    **{f"POST api/sessions/<id>/workspace/{act}": VIEWER for act in ("compare", "download")},
    **{f"POST api/sessions/<id>/{act}": EDITOR for act in ("commands", "push", "pull", "workspace/upload")},
    "GET api/commands/<id>": VIEWER,
    "POST api/commands/<id>/cancel": EDITOR,
    "GET api/syncs/<id>": VIEWER,
    "DELETE api/runners/<id>/workspaces/<session>": EDITOR,
    "GET api/sessions/<id>/tasks": VIEWER,
    "POST api/sessions/<id>/tasks": EDITOR,
    **{f"GET api/tasks/<id>{part}": VIEWER for part in ("", "/turns", "/activities", "/notifications", "/receipts")},
    "POST api/tasks/<id>/wait": VIEWER,
    **{f"POST api/tasks/<id>/{act}": EDITOR for act in ("pause", "resume", "close", "finish", "cancel")},
    **{f"POST api/tasks/<id>/experiments/{act}": "its agent" for act in ("batch", "register")},
    **{f"GET api/experiments/<id>{part}": VIEWER for part in ("", "/log", "/events")},
    **{f"POST api/experiments/<id>/{act}": EDITOR for act in ("cancel", "abandon")},
}
BODIES = {
    "projects/<id>": {"name": "n"},
    "members": {"user": "spare", "role": "viewer"},
    "sessions": {"title": "t"},
    "sessions/new": {"title": "t"},
    "sessions/<id>": {"title": "t"},
    "<id>/files": {"files": {}},
    "commands": {"args": ["true"]},
    "push": {"runner": "local"},
    "pull": {"runner": "local"},
    "final": {"reason": "r"},
    "campaigns/<id>/resume": {"reason": "r"},
    "campaigns/<campaign_id>/resume": {"reason": "r"},
    "knowledge": {"query": "q", "contextBytes": 1},
    "auto": {"agent": "worker"},
    "bind": {"host": "h", "sessionId": "s", "receipt": "r"},
    "records": {"observation": "o"},
    "steer": {"action": "cancel"},
    "tasks": {"prompt": "p", "agent": "worker"},
    "finish": {"summary": "s"},
    "webhook": {"url": "http://127.0.0.1:1/"},
}


def routes(patterns, prefix=""):
    for pattern in patterns:
        if isinstance(pattern, URLResolver):
            yield from routes(pattern.url_patterns, prefix + str(pattern.pattern))
        else:
            yield re.sub(r"<\w+:", "<", prefix + str(pattern.pattern))


def test_the_table_has_every_route_that_names_something_of_a_project():
    named = {
        r
        for r in routes(get_resolver().url_patterns)
        if re.match(
            r"(api/)?(project|session|campaign|task|agent|experiment|command|sync|run|dispatch-job)s/<|.*workspaces/<",
            r,
        )
    }
    assert named == {route.split()[1] for route in ROUTES}


@pytest.mark.parametrize("role", ["anonymous", "outsider", *Role])
def test_each_role_gets_exactly_its_routes(bench, desk, client, person, role):
    attempt = bench.start().round().attempt_id
    session, user = bench.campaign.session, person("someone", is_staff=True).user
    person("spare")
    if role in Role.values:
        organise.set_role(bench.caller, session.project, user, role)
    if role != "anonymous":
        client.force_login(user)
    ids = {"project": session.project_id, "session": session.id, "campaign": bench.id, "attempt": attempt}
    task = desk.task()
    experiment = desk.turn(task, lambda agent: agent.submit("a", group="g"))
    desk.end("a"), desk.turn(task)
    ids |= {"task": task.id, "agent": task.profile_id, "experiment": experiment, "receipt": task.receipts.get().pk}
    session.workspace.mkdir(parents=True, exist_ok=True)
    ids |= {"runner": "local", "workspace": session.id}
    ids["command"] = commands.run(bench.caller, session, RunArguments(args=["true"])).id
    ids["sync"] = session.syncs.create(direction="push", paths=[], overwrite=False, created_by=user, state="failed").id
    ids |= {"document": library.add(bench.caller, session.project, AddArguments(name="a.md"), b"a").id, "passage": 1}
    ids["run"] = compare.compare(
        bench.caller, TwoCommands(baseline_command="true", candidate_command="true")
    ).campaign_id
    job = dispatch.prepare(bench.caller, PrepareArguments(title="t", prompt="p", workspace="w", max_minutes=1))
    ids |= {"job": job.id, "file": job.prompt_sha256}
    ids["answer"] = Event.objects.get(kind="experiment.succeeded").pk

    for route, needed in ROUTES.items():
        method, template = route.split()
        url = re.sub(r"(\w+)s/<\w+>", lambda found: f"{found[1]}s/{ids.get(found[1], 'spare')}", f"/{template}")
        body = next((body for end, body in BODIES.items() if template.endswith(end)), {})
        is_json = url.startswith("/api") and method != "GET" and not url.endswith("/documents")
        encoding = {"content_type": "application/json"} if is_json else {}
        reply = getattr(client, method.lower())(url, body if method != "GET" else {"group": "g"}, **encoding)
        if role == "anonymous":
            assert reply.status_code == 401 or reply.url.startswith("/sign-in"), route
        elif role == "outsider":
            assert reply.status_code == 404, route
        elif needed not in Role.values or Role.values.index(role) < Role.values.index(needed):
            assert reply.status_code == 403, route
        else:
            assert reply.status_code in (200, 201, 202, 204, 302, 400, 409), route
    if role == "outsider":
        for kind in ("campaigns", "tasks", "experiments", "runs", "dispatch-jobs"):
            assert client.get(f"/api/{kind}").json()["count"] == 0
        pages = "".join(client.get(page).text for page in ("/", "/tasks", "/experiments", "/benchmarks"))
        assert not [id for id in (bench.id, task.id, experiment, job.id, ids["run"]) if id in pages]
