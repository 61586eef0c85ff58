"""Every route, MCP tool and websocket, as each kind of caller. Every reply is also searched for secrets."""

import re

from django.apps import apps
from django.contrib import admin
from django.test import Client
from django.urls import URLResolver, get_resolver

from apps.accounts import tokens
from apps.accounts.users import create_user
from apps.api.mcp.server import experiment_tools, tools
from apps.dashboard.consumers import websocket_routes
from apps.dashboard.live import rendering
from apps.projects import organise
from apps.projects.arguments import ProjectArguments, SessionArguments
from tests import fake_agents as mcp
from tests.access import table
from tests.access.asgi import first_answer
from tests.access.table import ACTOR, ANYONE, EDITOR, ITS_AGENT, OWNER, STAFF, TOKEN, USER, VIEWER
from tests.access.world import a_world, undone  # noqa: F401 - a fixture

# The outsider is staff, since that must give nothing of a Project. An agent has the key of a live turn, and acts for a
# superuser: "agent" in the Project's Task, and "foreign agent" in another Project. The agent tokens are a superuser's
# too, and those of "foreign" ones are for that other Project.
MAY = {
    "anonymous": {ANYONE},
    "outsider": {ANYONE, USER, STAFF, TOKEN, table.ITS_MAKER},
    VIEWER: {ANYONE, USER, TOKEN, VIEWER},
    EDITOR: {ANYONE, USER, TOKEN, VIEWER, EDITOR},
    OWNER: {ANYONE, USER, TOKEN, VIEWER, EDITOR, OWNER},
    "agent": {ANYONE, TOKEN},
    "foreign agent": {ANYONE, TOKEN},
    "actor": {ANYONE, ACTOR},
    **{who: {TOKEN} for who in ("agent token", "viewer's agent token", "foreign agent token")},
}
MAY_OVER_MCP = {
    **MAY,
    "agent": {USER, VIEWER, EDITOR, ITS_AGENT},
    "foreign agent": {USER},
    "agent token": {USER, VIEWER, EDITOR},
    "viewer's agent token": {USER, VIEWER},
    "foreign agent token": {USER},
}
REFUSALS = re.compile(r".*(not_found|forbidden|role_|staff_only|other_task|authenticat|outside_task).*")


def routes(patterns, prefix=""):
    for pattern in patterns:
        if isinstance(pattern, URLResolver):
            yield from routes(pattern.url_patterns, prefix + str(pattern.pattern))
        else:
            yield re.sub(r"<\w+:", "<", prefix + str(pattern.pattern)), pattern.callback


def test_the_table_has_every_route_tool_and_socket():
    found = {route: view for route, view in routes(get_resolver().url_patterns) if not route.startswith("admin/")}
    assert found.keys() == {route.partition(" ")[2] for route in table.ROUTES}
    for route, view in found.items():
        methods = [name for name in ("get", "post", "put", "patch", "delete") if hasattr(getattr(view, "cls", 0), name)]
        assert {f"{method.upper()} {route}" for method in methods} <= table.ROUTES.keys()
    assert table.TOOLS.keys() == tools.tools.keys() | experiment_tools.tools.keys()
    assert table.SOCKETS.keys() == {route for route, _ in routes(websocket_routes)} - {""}


def opens(path, cookies, origin="http://localhost:8000"):
    headers = {"host": "localhost:8000", "origin": origin, "cookie": "; ".join(c.OutputString([]) for c in cookies)}
    answer = first_answer({"type": "websocket", "path": path}, headers, {"type": "websocket.connect"})
    return answer["type"] == "websocket.accept"


class Walk:
    def __init__(self, world):
        self.world, self.client, self.wrong = world, Client(), []

    def expect(self, who, entry_point, allowed, passed, text):
        hidden = self.world.secrets
        if who in ("anonymous", "outsider", "foreign agent", "foreign agent token") and passed:
            # Staff see which Projects may use a harness, as they do in the admin.
            lists_grants = "api/harnesses" in entry_point
            hidden = hidden if lists_grants else [*hidden, *self.world.of_the_project.values()]
        if passed != allowed or "server_error" in text or [word for word in hidden if word in text]:
            self.wrong.append(f"{who}: {entry_point}: {' '.join(text.split())[:200]}")

    def through(self, who, *, user=None, secret=""):
        """Pages take the user's session, and all else the secret."""
        self.client.logout()
        if user:
            self.client.force_login(user)
        session = self.client.cookies.copy()
        for route, needed in table.ROUTES.items():
            with undone():
                self.expect(who, route, needed in MAY[who], *self.request(route, secret, bool(user)))
            self.client.cookies.clear(), self.client.cookies.update(session)
        for name, (needed, arguments) in table.TOOLS.items():
            allowed = needed in MAY_OVER_MCP[who] and not (who.endswith("agent") and name in table.NOT_FOR_OUR_AGENTS)
            if (who, name) == ("viewer's agent token", "benchmark_show"):  # it probes the default Session's Runner
                allowed = False
            with undone():
                reply = mcp.call(secret, name, **self.world.fill(arguments))
            self.expect(who, name, allowed, not REFUSALS.fullmatch(str(reply.get("code"))), str(reply))
        for route, needed in table.SOCKETS.items():
            self.expect(who, route, needed in MAY[who], opens(self.world.url(route), self.client.cookies.values()), "")
        self.expect(who, "admin", who == "outsider", self.client.get("/admin/").status_code == 200, "")

    def request(self, route, secret, signed_in):
        method, _, template = route.partition(" ")
        body = self.world.fill(table.body_of(template))
        for_programs = template.startswith(("api/", "mcp", "metrics", "task-backend")) and template != "api/docs"
        options = (
            {"headers": {"Authorization": f"Bearer {secret}"}} if secret and (for_programs or not signed_in) else {}
        )
        if for_programs and method != "GET" and not template.endswith("/documents"):
            options["content_type"] = "application/json"
        if method == "DELETE":
            options["query_params"] = body
        send = getattr(self.client, method.lower())
        reply = send(self.world.url(template), {"group": "g"} if method == "GET" else body, **options)
        assert reply.status_code != 405, route
        sent_away = reply.get("Location", "").startswith("/sign-in?")
        content = b"".join(reply) if reply.streaming else reply.content
        if b'<body data-socket="/' in content and reply.wsgi_request.user.username == OWNER:
            pushed = rendering.render(reply.wsgi_request.get_full_path(), reply.wsgi_request.user, None)
            assert "page" in pushed.html, f"{route} is live, but its socket cannot render it"
        said = "".join(map(str, getattr(reply.wsgi_request, "_messages", [])))
        refused = reply.status_code in (401, 403, 404) or sent_away or "You have no" in said
        return not refused, f"{reply.status_code} {said} {content.decode(errors='replace')}"


def test_each_caller_gets_exactly_its_entry_points_and_no_secret(world, fake_agents, caplog):
    walk = Walk(world)
    organise.set_role(fake_agents.caller, fake_agents.project, create_user("spare"), VIEWER)
    walk.through("anonymous")
    walk.through("actor", secret=world.cast.tokens["audit"])
    for who in ("outsider", VIEWER, EDITOR, OWNER):
        user = create_user(str(who), staff=who == "outsider")
        if who != "outsider":
            organise.set_role(fake_agents.caller, fake_agents.project, user, who)
        walk.through(who, user=user, secret=tokens.issue(user, experiment_mcp=True)[1])
    fake_agents.turn(world.task, lambda agent: walk.through("agent", secret=agent.key))
    elsewhere = organise.create_session(
        fake_agents.caller,
        organise.create_project(fake_agents.caller, ProjectArguments(name="Other")),
        SessionArguments(title="Other"),
    )
    fake_agents.profile("worker", elsewhere.project)
    fake_agents.turn(fake_agents.task(elsewhere), lambda agent: walk.through("foreign agent", secret=agent.key))
    for who, role, project in (
        ("agent token", EDITOR, fake_agents.project),
        ("viewer's agent token", VIEWER, fake_agents.project),
        ("foreign agent token", OWNER, elsewhere.project),
    ):
        user = create_user(f"holder-{role}", superuser=True)
        for joined in {fake_agents.project, project}:
            organise.set_role(fake_agents.caller, joined, user, role)
        walk.through(who, secret=tokens.issue(user, project_id=project.id, experiment_mcp=True)[1])

    walk.client.force_login(fake_agents.caller.user)
    for model in filter(admin.site.is_registered, apps.get_models()):
        listing = f"/admin/{model._meta.app_label}/{model._meta.model_name}/"
        rows = [f"{listing}{admin.utils.quote(pk)}/change/" for pk in model.objects.values_list("pk", flat=True)[:2]]
        for url in (listing, *rows):
            reply = walk.client.get(url)
            walk.expect("superuser", url, True, reply.status_code == 200, reply.text)
    walk.expect("the log", "", True, True, caplog.text)
    assert not walk.wrong, "\n".join(walk.wrong)


def test_websockets_and_mcp_refuse_pages_of_another_origin(console, client):
    client.force_login(console.user)
    for origin, ours in [("http://localhost:8000", True), ("http://localhost:8888", False), ("null", False)]:
        assert opens("/ws/overview", client.cookies.values(), origin) == ours
        headers = {"Host": "localhost:8000", "Origin": origin}
        assert client.post("/mcp", headers=headers).status_code == (401 if ours else 403)
