"""What open pages are sent, with the real consumer and views in this process."""

import asyncio
import contextlib
import json
import re

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from channels.layers import get_channel_layer
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from hypothesis import given
from hypothesis import strategies as st

from apps.accounts.models import User
from apps.agents.models import Task
from apps.dashboard.live import delta, rendering, rights, sharing, updates
from apps.dashboard.templatetags import figures
from apps.ledger import pubsub
from apps.projects import organise
from apps.projects.arguments import ProjectArguments, ProjectChanges, SessionArguments
from apps.projects.models import Membership, Project
from apps.runners.models import Host
from sciencediscovery.asgi import application
from tests.fake_agents import Outsider
from tests.live_page import LivePage, apply_delta


class Tab(LivePage):
    def __init__(self, client):
        super().__init__()
        self.client, self.incoming, self.outgoing = client, asyncio.Queue(), asyncio.Queue()

    async def next(self):
        """The changes that it is sent next, or the code with which it is closed."""
        message = await asyncio.wait_for(self.outgoing.get(), 60)
        return self.receive(message["text"]) if "text" in message else message["code"]


class Site:
    """A Project, and the tabs that are open. Events wait until `deliver`."""

    def __init__(self, console, monkeypatch):
        self.console, self.events, self.renders, self.stack = console, [], [], contextlib.AsyncExitStack()
        self.project = organise.create_project(console, ProjectArguments(name="Optics"))
        self.session = organise.create_session(console, self.project, SessionArguments(title="Lenses"))
        self.url, render = self.project.get_absolute_url(), rendering.render
        monkeypatch.setattr(pubsub, "publish", lambda groups, message: self.events.append((groups, message)))
        monkeypatch.setattr(updates, "in_thread", sync_to_async(updates.work_out))  # in the test's transaction
        monkeypatch.setattr(figures, "duration", lambda seconds: "a moment")  # so that time changes no page
        monkeypatch.setattr(sharing, "PAUSE_SECONDS", 0)
        monkeypatch.setattr(sharing, "GATHER_SECONDS", 0)
        monkeypatch.setattr(sharing, "REFRESH_SECONDS", (600, 600))
        monkeypatch.setattr(rendering, "render", lambda *given: self.renders.append(given) or render(*given))

    def member(self, name, role="editor", **flags):
        organise.set_role(self.console, self.project, user := User.objects.create_user(name, **flags), role)
        (client := Client()).force_login(user)
        client.user, self.events = user, []
        return client

    def task(self, title):
        task = Task.objects.create(
            project=self.project, session=self.session, title=title, state="running", created_by=self.console.user
        )
        self.events.append(([self.project.id], {"stream": self.project.id, "subject": task.id, "kind": "task.created"}))
        return task

    def rename(self, name):
        organise.change_project(self.console, self.project, ProjectChanges(name=name))

    async def open(self, client, address=None, socket=None):
        tab, cookie = Tab(client), "; ".join(cookie.OutputString([]) for cookie in client.cookies.values())
        headers = [(b"host", b"localhost"), (b"origin", b"http://localhost"), (b"cookie", cookie.encode())]
        scope = {"type": "websocket", "path": socket or f"/ws{self.url}", "headers": headers}
        running = asyncio.create_task(application(scope, tab.incoming.get, tab.outgoing.put))
        self.stack.push_async_callback(asyncio.wait_for, running, 60)
        self.stack.callback(tab.incoming.put_nowait, {"type": "websocket.disconnect", "code": 1000})
        tab.incoming.put_nowait({"type": "websocket.connect"})
        assert (await tab.outgoing.get())["type"] == "websocket.accept"
        tab.incoming.put_nowait({"type": "websocket.receive", "text": address or self.url})
        tab.first = await tab.next()
        return tab

    async def do(self, action, *arguments):
        await sync_to_async(action)(*arguments)
        await self.deliver()

    async def deliver(self):
        events, self.events, self.renders[:] = self.events, [], []
        for groups, message in events:
            for group in groups:
                await get_channel_layer().group_send(group, message)

    def play(self, scene):
        async def run():
            async with self.stack:
                await scene()

        async_to_sync(run)()
        assert not sharing._pages


@pytest.fixture
def site(console, monkeypatch):
    return Site(console, monkeypatch)


@pytest.mark.long
def test_a_region_is_rendered_once_for_equal_rights_and_sent_alone(site):
    ann, bob, viewer = site.member("ann"), site.member("bob"), site.member("cy", "viewer")

    @site.play
    async def scene():
        for address, socket in [(site.url, None), ("/", "/ws/overview")]:
            tabs = [await site.open(client, address, socket) for client in (ann, bob, viewer)]
            await site.do(site.task, title := f"<b>Fit for {address}")
            for tab in tabs:
                assert (await tab.next()).keys() - {"activity"} == {"tasks"}
                assert title.replace("<b>", "&lt;b&gt;") in tab.parts["tasks"]
            renders = [
                (user.username, "page" in (only or ["page"])) for at, user, only in site.renders if at == address
            ]
            assert sorted(renders) == [("ann", False), ("cy", False)]
            if address == site.url:
                assert ["New Session" in tab.parts["page"] for tab in tabs] == [True, True, False]


@pytest.mark.long
def test_all_that_an_experiment_changes_lies_in_regions_that_name_its_events(site, fake_agents):
    user, agent = site.member("ann").user, Outsider(fake_agents, session_id=site.session.id)

    def pages():
        return {url: rendering.render(url, user, None) for url in ("/", site.url, site.session.get_absolute_url())}

    before = pages()
    for step in (
        lambda: Outsider(fake_agents, session_id=site.session.id),
        lambda: agent.toy("fit"),
        lambda: fake_agents.end("fit", state="failed"),
    ):
        site.events.clear(), step()
        kinds, after = {event["kind"] for groups, event in site.events if site.project.id in groups}, pages()
        for url, now in after.items():
            changed = {name for name, html in now.html.items() if html != before[url].html.get(name)}
            named = {name for name, region in now.regions.items() if any(map(region.is_changed_by, kinds))}
            assert set() < changed <= named, url
        before = after


def test_the_cost_of_a_region_does_not_grow_with_the_rest_of_its_page(site):
    user = site.member("ann").user
    only = {"activity": rendering.render(site.url, user, None).regions["activity"]}
    with CaptureQueriesContext(connection) as queries:
        assert rendering.render(site.url, user, only).html.keys() == {"activity"}
    assert not re.search('FROM "(campaigns_|agents_|runners_|projects_webhook)', str([one["sql"] for one in queries]))


@pytest.mark.long
def test_a_page_that_names_its_user_is_not_shared_and_no_token_is_sent(site, monkeypatch):
    ann, bob = site.member("ann"), site.member("bob")

    @site.play
    async def scene():
        tabs = [await site.open(client, "/account", "/ws/overview") for client in (ann, bob)]
        for tab, names in zip(tabs, (["ann"], ["bob"]), strict=True):
            assert list(set(re.findall(r"\b(?:ann|bob)\b", tab.parts["page"]))) == names
            assert set(re.findall(r'name="csrfmiddlewaretoken" value="(\w+)"', tab.parts["page"])) == {"own"}
        await sync_to_async(ann.user.tokens.create)(name="Of Ann")
        await site.do(site.rename, "Prisms")
        for tab in tabs:
            await tab.next()
        assert ["Of Ann" in tab.parts["page"] for tab in tabs] == [True, False]


@pytest.mark.parametrize(
    "use", [str, hash, lambda user: user.pk, lambda user: User(pk=0) == user, lambda user: user in [None]]
)
def test_any_use_of_who_a_user_is_is_noticed(use):
    tracked = rights.TrackedUser(User(pk=1))
    assert (isinstance(tracked, User), tracked.is_staff, tracked.was_identified) == (True, False, False)
    use(tracked)
    assert tracked.was_identified


def test_each_kind_of_right_tells_people_apart(site):
    clients = [site.member("plain"), site.member("viewer", "viewer"), site.member("named"), site.member("wider")]
    clients += [site.member(flag, **{flag: True}) for flag in ("is_staff", "is_superuser")]
    clients += [site.member("password", password="set"), site.member("same")]
    Host.objects.create(name="gpu", port=22).allowed_users.add(clients[2].user)
    Membership.objects.create(project=Project.objects.create(name="Other"), user=clients[3].user, role="viewer")
    access = rights.current({client.session.session_key: client.user for client in clients})
    found = [access[client.session.session_key].rights for client in clients]
    assert (len(set(found)), found[0]) == (len(clients) - 1, found[-1])


@pytest.mark.long
@pytest.mark.parametrize(
    ("lose", "code"),
    [
        (lambda client: client.logout(), sharing.SIGNED_OUT),
        (lambda client: User.objects.filter(username="ann").update(is_active=False), sharing.SIGNED_OUT),
        (lambda client: User.objects.filter(username="ann").update(password="!other"), sharing.SIGNED_OUT),
        (lambda client: client.user.memberships.all().delete(), sharing.NO_ACCESS),
    ],
)
def test_access_is_checked_on_every_push_though_no_event_told_of_its_loss(site, lose, code):
    ann, bob = site.member("ann"), site.member("bob")

    @site.play
    async def scene():
        lost, kept = await site.open(ann), await site.open(bob)
        await sync_to_async(lose)(ann)
        site.events.clear()
        await site.do(site.task, "Secret")
        assert await lost.next() == code
        assert "Secret" in str(await kept.next())


@pytest.mark.long
def test_what_one_viewer_has_just_been_given_does_not_reach_the_others(site):
    ann, bob = site.member("ann"), site.member("bob")

    @site.play
    async def scene():
        first, second = [await site.open(client, "/", "/ws/overview") for client in (ann, bob)]
        hidden = await Project.objects.acreate(name="Hidden")
        await Membership.objects.acreate(project=hidden, user=ann.user, role="viewer")
        await site.do(site.rename, "Prisms")
        assert "Hidden" in str(await first.next())
        assert ("Prisms" in str(await second.next()), "Hidden" in str(second.parts)) == (True, False)


@pytest.mark.long
def test_a_change_of_role_and_a_sign_out_reach_a_page_that_is_otherwise_still(site):
    ann = site.member("ann")

    @site.play
    async def scene():
        tab = await site.open(ann)
        await site.do(organise.set_role, site.console, site.project, ann.user, "viewer")
        assert "New Session" in tab.parts["page"]
        await tab.next()
        assert "New Session" not in tab.parts["page"]
        await site.do(ann.logout)
        while isinstance(last := await tab.next(), dict):
            pass
        assert last == sharing.SIGNED_OUT


@pytest.mark.long
def test_a_socket_gives_only_pages_that_its_user_may_fetch(site):
    ann, other = site.member("ann"), organise.create_project(site.console, ProjectArguments(name="Other"))

    @site.play
    async def scene():
        for address in (other.get_absolute_url(), "/api/projects", "/admin/", "/healthz", "/sign-out", "/%00", "none"):
            assert (await site.open(ann, address)).first == sharing.NO_ACCESS


@pytest.mark.long
def test_a_page_catches_up_with_a_lost_event(site, monkeypatch):
    ann = site.member("ann")
    monkeypatch.setattr(sharing, "REFRESH_SECONDS", (0.05, 0.05))

    @site.play
    async def scene():
        tab = await site.open(ann)
        await sync_to_async(site.rename)("Prisms")
        while "<h1>Prisms" not in tab.parts["page"]:
            await tab.next()


@given(*[st.lists(st.sampled_from(["\n", "]", "a", "😀", "a line that is long"])).map("".join)] * 2)
def test_a_delta_gives_the_new_text(old, new):
    assert apply_delta(old, delta.between(old, new)) == new


def test_a_log_and_a_curve_are_appended_to():
    def page(end):
        curve = json.dumps({"x": list(range(end)), "y": [1 / (step + 1) for step in range(end)]})
        log = "".join(f"step {step} is done\n" for step in range(end - 500, end))
        return f"<h3>The last step is {end}</h3>\n<script>{curve}</script>\n<pre>{log}</pre>"

    steps = delta.between(page(800), page(802))
    assert (apply_delta(page(800), steps), len(json.dumps(steps)) < 300) == (page(802), True)
