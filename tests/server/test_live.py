"""One real server: MCP, websockets and pages in Chromium."""

import asyncio
import concurrent.futures
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
import websockets.exceptions
import websockets.sync.client
from mcp import ClientSession, McpError
from mcp.client.streamable_http import streamable_http_client
from playwright.sync_api import expect

from tests import sample
from tests.clis import UV
from tests.lab import Lab, sign_in
from tests.programs import need
from tests.sshd import free_port

pytestmark = pytest.mark.xdist_group("live")
expect.set_options(timeout=60_000)
HOSTILE = "<script>alert(1)</script><img src=x onerror=alert(2)><a href='#x'>link</a>"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    need("redis-server", "valkey-server")
    with Lab(tmp_path_factory.mktemp("live")).migrated().up("--socket-port", port := free_port()) as server:
        server.second_url = f"http://127.0.0.1:{port}"
        yield server
    assert "Traceback" not in server.log()


def mcp_call(server, tool, **arguments):
    """With the official client, in a thread because Playwright has this one's event loop."""

    async def call():
        async with (
            httpx.AsyncClient(headers=server.headers, timeout=25, trust_env=False) as http,
            streamable_http_client(f"{server.url}/mcp", http_client=http) as (read, write, _),
            ClientSession(read, write) as session,
        ):
            await session.initialize()
            return await session.call_tool(tool, arguments)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        result = pool.submit(asyncio.run, call()).result()
    assert not result.isError, result.content
    return result.structuredContent


def start_over_mcp(server, name, /, **more):
    mcp_call(server, "workspace_write", files={f"{name}/{path}": text for path, text in sample.files().items()})
    settings = {**sample.SETTINGS, "repo": f"{name}/repo", "protocol": f"{name}/protocol", **more}
    del settings["python"]
    return mcp_call(server, "campaign_start", **settings)


def verdict_over_mcp(server, reply):
    while reply["next_action"] == "wait":
        reply = mcp_call(server, "campaign_status", campaign_id=reply["id"])
    return reply["assessment"]["verdict"]


def listen(server, path, user=None, origin=None, url=None, jar=None):
    url = url or server.url
    if user:
        with httpx.Client(trust_env=False) as browser:
            sign_in(browser, server.lab.run("link", "--user", user)["sign_in_url"])
        jar = browser.cookies
    cookie = {"Cookie": "; ".join(f"{name}={value}" for name, value in jar.items())} if jar else {}
    address = url.replace("http", "ws") + path
    return websockets.sync.client.connect(address, origin=origin or url, additional_headers=cookie, proxy=None)


def test_the_official_client_gets_a_protocol_error_for_an_unknown_tool(server):
    with pytest.raises(ExceptionGroup) as caught:
        mcp_call(server, "teleport")
    assert caught.group_contains(McpError, match="There is no such tool")


@pytest.mark.slow
@pytest.mark.installs
def test_version_2_of_the_official_client_is_served(server, tmp_path):
    subprocess.run([*UV, "venv", "--python", sys.executable, tmp_path], check=True)
    subprocess.run([*UV, "pip", "install", "--python", tmp_path, "mcp==2.4.1"], check=True)
    command = [tmp_path / "bin/python", "-I", Path(__file__).parents[1] / "mcp/second_client.py", f"{server.url}/mcp"]
    found = json.loads(subprocess.check_output(command, env={"TOKEN": server.token}))
    assert found == {
        "version": "2025-11-25",
        "listed": True,
        "called": True,
        "guide": "---",
        "errors": [-32602, -32002],
    }


def hear(socket, text):
    """All that a socket is sent, up to a message with this text."""
    heard = ""
    while text not in heard:
        heard += socket.recv(60)
    return heard


def set_hidden(page, hidden):
    """Chromium without a screen shows every tab."""
    page.evaluate("value => Object.defineProperty(document, 'hidden', {value, configurable: true}) && null", hidden)
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def test_an_agent_runs_a_campaign_while_a_browser_watches(server, page):
    started = start_over_mcp(server, "watched", name=HOSTILE, metric_unit="<b>s</b>")
    which = {"campaign_id": started["id"]}
    sign_in(page, f"{server.lab.run('link')['sign_in_url']}?next=/campaigns/{started['id']}")
    expect(page.get_by_text("No round has been submitted yet")).to_be_visible()
    page.evaluate("window.sameDocument = true")
    page.get_by_label("Hypothesis").fill("half-typed")

    wrong = {"solver.py": sample.solver(1, """QUALITY = b'{"passed": false}'""")}
    assert verdict_over_mcp(server, mcp_call(server, "campaign_round", **which, files=wrong)) == "FAIL"
    page.locator("details.attempt summary").click()
    expect(page.locator(".diff .added").first).to_have_text("+SCORE = 1")
    page.get_by_label("Hypothesis").focus()

    better = {"solver.py": sample.solver(4, measuring="time.sleep(0.4)")}
    pending = mcp_call(server, "campaign_round", **which, files=better, hypothesis=HOSTILE, wait_seconds=0)
    expect(page.locator("#progress")).to_contain_text(re.compile(r"Pair \d+ of at most 60"))
    expect(page.locator("#chart-live .point").first).to_be_visible()
    assert verdict_over_mcp(server, pending) == "PASS"
    expect(page.locator("details.attempt").first).to_contain_text(HOSTILE)
    expect(page.get_by_label("Hypothesis")).to_have_value("half-typed")
    expect(page.get_by_label("Hypothesis")).to_be_focused()
    expect(page.locator(".diff")).to_be_visible()

    assert verdict_over_mcp(server, mcp_call(server, "campaign_final", **which, reason="enough")) == "PASS"
    expect(page.locator(".result")).to_contain_text(re.compile(r"Final\s+PASS\s+\+60\.0%"))
    page.evaluate("Plotly.Fx.hover('chart-gain', [{curveNumber: 1, pointNumber: 0}])")
    expect(page.locator("#chart-gain .hoverlayer")).to_contain_text("<script>alert(1)</script>")
    expect(page.locator("#chart-samples .ytitle")).to_have_text("score (<b>s</b>)")
    assert page.evaluate("window.sameDocument")

    with page.expect_download() as download:
        page.get_by_text("Download the report").click()
    download.value.save_as(report := server.lab.folder / "report.html")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(report.as_uri())
    expect(page.locator("#chart-gain .point")).to_have_count(2)
    expect(page.locator("h1")).to_contain_text(HOSTILE)
    assert asked == [report.as_uri()]


def test_a_newcomer_starts_and_checks_a_campaign_on_a_phone(server, page):
    page.set_viewport_size({"width": 375, "height": 700})
    sign_in(page, server.lab.run("user", "create", "newcomer")["sign_in_url"])
    page.get_by_role("button", name="Start a campaign").click()
    page.get_by_role("button", name="Fill in a runnable example").click()
    expect(page.get_by_label("Declared files")).to_have_value("smooth.py")
    page.get_by_role("button", name="Freeze and start").click()
    page.get_by_role("button", name="Check the protocol").click()
    expect(page.locator("details.attempt")).to_contain_text("protocol sound")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def open_settings(server, page):
    """Of a new Session. Gives the dialog, and where REST has the Project's settings and the Session's."""
    project = server.http.post("/api/projects", json={"name": "Settings"}).json()["id"]
    session = server.http.post(f"/api/projects/{project}/sessions", json={"title": "Fits"}).json()["id"]
    server.http.post(f"/api/sessions/{session}/files", json={"files": {"fit/SKILL.md": "Fit."}}).raise_for_status()
    sign_in(page, f"{server.lab.run('link')['sign_in_url']}?next=/sessions/{session}")
    page.get_by_role("button", name="Settings").click()
    return page.get_by_role("dialog"), f"/api/projects/{project}/settings", f"/api/sessions/{session}/settings"


def test_a_settings_draft_outlasts_live_updates_and_a_refusal_and_undoes_nobodys_change(server, page):
    dialog, project, session = open_settings(server, page)
    dialog.get_by_label("Use the Project's connectors").uncheck()
    dialog.get_by_role("button", name="Add a connector").click()
    dialog.get_by_label("Name", exact=True).fill("papers")
    dialog.get_by_label("URL or command").fill("http://127.0.0.1:1/mcp")
    dialog.get_by_label("Headers or variables").fill("Authorization: Bearer s3cret")
    dialog.get_by_label("Use the Project's Skills").uncheck()
    dialog.get_by_label("Skill folders").fill(HOSTILE)

    page.evaluate("document.getElementById('settings-runners').append('stale')")
    server.http.patch(project, json={"model": "big"})
    expect(dialog.locator("#model-now")).to_have_text(re.compile(r"from the Project:\s+big"))
    expect(dialog.locator("#settings-runners")).not_to_contain_text("stale")
    expect(dialog.get_by_label("Skill folders")).to_be_focused()
    dialog.get_by_role("button", name="Save").click()
    expect(dialog.get_by_role("alert")).to_contain_text(f"Not saved. The Skill {HOSTILE} is not a folder")

    dialog.get_by_label("Skill folders").fill("fit")
    set_hidden(page, True)  # so that the page does not learn of the next change
    server.http.patch(session, json={"model": "theirs"})
    dialog.get_by_role("button", name="Save").click()
    expect(dialog).to_be_hidden()
    saved = {name: setting["value"] for name, setting in server.http.get(session).json().items()}
    papers = {"name": "papers", "url": "http://127.0.0.1:1/mcp", "command": [], "approve": True}
    assert saved == {"model": "theirs", "connectors": [papers], "skills": ["fit"]}
    page.get_by_role("button", name="Settings").click()
    expect(dialog.get_by_text("Stored: Authorization")).to_be_visible()
    expect(dialog.get_by_label("Headers or variables")).to_be_empty()
    expect(dialog.get_by_label("Model name")).to_have_value("theirs")


def test_closing_the_settings_drops_the_draft_and_nothing_saved(server, page):
    page.set_viewport_size({"width": 375, "height": 700})
    dialog, _, session = open_settings(server, page)
    model, inherit = dialog.get_by_label("Model name"), dialog.get_by_label("Use the Project's model")
    inherit.uncheck(), model.fill("mine")
    server.http.patch(session, json={"model": "theirs", "connectors": [{"name": "a", "command": [HOSTILE]}]})
    expect(dialog.get_by_role("status").filter(has_text="Someone changed this")).to_have_count(1)
    expect(dialog.locator("#connectors-now")).to_contain_text(HOSTILE)
    expect(model).to_have_value("mine")
    assert dialog.evaluate("dialog => dialog.scrollWidth <= dialog.clientWidth && dialog.offsetWidth <= 375")

    for close in (lambda: page.keyboard.press("Escape"), dialog.get_by_role("button", name="Close").click):
        dialog.get_by_role("button", name="Remove").click(), inherit.check()
        close()
        expect(page.get_by_role("button", name="Settings")).to_be_focused()
        page.keyboard.press("Enter")
        expect(model).to_have_value("theirs")
        expect(dialog.get_by_label("Name", exact=True)).to_have_value("a")
    inherit.check(), dialog.get_by_role("button", name="Save").click()
    expect(dialog).to_be_hidden()
    assert [setting["source"] for setting in server.http.get(session).json().values()] == [
        "default",
        "session",
        "default",
    ]


def test_a_page_catches_up_after_its_socket_drops(server, page):
    sign_in(page, server.lab.run("link")["sign_in_url"])
    web = server.pids()["web"]
    os.kill(web, signal.SIGSTOP)
    server.lab.run("project", "create", "Made while away")
    os.kill(web, signal.SIGKILL)
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    expect(page.get_by_role("link", name="Made while away")).to_be_visible()
    expect(page.get_by_text("Reconnecting")).to_be_hidden()

    set_hidden(page, True)
    server.http.post("/api/projects", json={"name": "Made while hidden"})
    set_hidden(page, False)
    expect(page.get_by_role("link", name="Made while hidden")).to_be_visible()
    page.get_by_label("New Project").fill("Made in a form that was pushed")
    page.get_by_role("button", name="Create").click()
    expect(page.locator("h1")).to_have_text("Made in a form that was pushed")


def test_a_failed_tick_is_undone_and_an_open_page_follows_its_users_access(server, page):
    dialog, project, _ = open_settings(server, page)
    project, address = project.removesuffix("/settings"), page.url
    follow, cookies = dialog.get_by_role("switch", name="Follow the Project's choice"), page.context.cookies()
    for fail, reason in [
        (lambda: page.route("**/*toggle=*", lambda route: route.abort(), times=1), "did not answer"),
        (lambda: page.route("**/*toggle=*", lambda route: route.fulfill(status=500), times=1), "server failed"),
        (lambda: page.context.clear_cookies(name="sciencediscovery_session"), "You are signed out"),
    ]:
        fail(), follow.click()
        expect(dialog.get_by_role("alert")).to_contain_text(reason)
        expect(follow).to_be_checked()
    expect(dialog.get_by_label("Password")).to_have_count(0)
    page.context.add_cookies(cookies), follow.click()
    expect(dialog.get_by_role("alert")).to_be_hidden()
    expect(follow).not_to_be_checked()

    other = page.context.new_page()
    other.goto(f"{server.url}/account")
    other.get_by_role("button", name="Sign out").click()
    expect(page).to_have_url(f"{server.url}/sign-in?next={address.removeprefix(server.url)}")

    link = server.lab.run("user", "create", "leaver")["sign_in_url"]
    server.http.post(f"{project}/members", json={"user": "leaver", "role": "viewer"}).raise_for_status()
    sign_in(page, f"{link}?next={address.removeprefix(server.url)}")
    expect(page.locator("h1")).to_have_text("Fits")
    server.http.delete(f"{project}/members/leaver").raise_for_status()
    expect(page.get_by_role("alert")).to_contain_text("Your access has ended")
    expect(page.get_by_text("Fits")).to_have_count(0)
    expect(page.get_by_text("Reconnecting")).to_be_hidden()


def test_a_get_on_mcp_is_refused_and_harms_nothing(server):
    assert server.http.get("/mcp", headers={"Accept": "text/event-stream"}).status_code == 405
    assert "campaigns" in mcp_call(server, "campaign_list")


def test_a_websocket_that_was_idle_on_the_socket_port_still_delivers(server):
    project = server.http.post("/api/projects", json={"name": "Idle"}).json()["id"]
    with listen(server, f"/ws/projects/{project}", "admin", url=server.second_url) as socket:
        socket.send(f"/projects/{project}")
        hear(socket, "Idle")
        time.sleep(12)
        server.http.patch(f"/api/projects/{project}", json={"name": "Awake"})
        hear(socket, "Awake")


def test_a_busy_labs_dashboards_are_rendered_in_a_process_that_may_die_and_ends_with_them(server):
    def renderers():
        found = subprocess.run(["pgrep", "-P", str(server.pids()["web"]), "-f", "spawn_main"], stdout=subprocess.PIPE)
        return list(map(int, found.stdout.split()))

    def submit(name):
        server.http.post("/api/experiments", json={"args": ["true"], "name": name}).raise_for_status()
        hear(sockets[-1], name)

    with httpx.Client(trust_env=False) as browser, contextlib.ExitStack() as stack:
        sign_in(browser, server.lab.run("link")["sign_in_url"])
        sockets = [stack.enter_context(listen(server, "/ws/overview", jar=browser.cookies)) for _ in range(8)]
        for number, socket in enumerate(sockets):
            socket.send(f"/?tab={number}")
            hear(socket, "Overview")
        submit("first-of-two")
        (renderer,) = renderers()
        os.kill(renderer, signal.SIGKILL)
        submit("second-of-two")
    sample.eventually(lambda: not renderers())


def test_websockets_tell_outsiders_nothing(server):
    campaign = start_over_mcp(server, "private")["id"]
    secret, shared = (server.http.post("/api/projects", json={"name": name}).json()["id"] for name in "ab")
    server.lab.run("user", "create", "guest")
    server.http.post(f"/api/projects/{shared}/members", json={"user": "guest", "role": "viewer"})
    for path, user, origin in [
        ("/ws/overview", None, None),
        ("/ws/nowhere", "admin", None),
        ("/ws/overview", "admin", "http://elsewhere.example"),
        (f"/ws/projects/{secret}", "guest", None),
        (f"/ws/campaigns/{campaign}", "guest", None),
    ]:
        with pytest.raises(websockets.exceptions.InvalidStatus, match="403"):
            listen(server, path, user, origin)
    with listen(server, "/ws/overview", "guest") as overview, listen(server, f"/ws/projects/{shared}", "guest") as one:
        overview.send("/"), one.send(f"/projects/{shared}")
        for project in (secret, shared):
            server.http.patch(f"/api/projects/{project}", json={"name": f"Renamed {project}"})
        assert secret not in hear(overview, f"Renamed {shared}") + hear(one, f"Renamed {shared}")
        server.http.delete(f"/api/projects/{shared}/members/guest")
        with pytest.raises(websockets.exceptions.ConnectionClosed, match="4403"):
            hear(one, "nothing that is sent")


def test_doctor_finds_every_part_and_a_second_server_is_refused(server):
    parts = {check["part"]: check["status"] for check in server.lab.run("doctor")["checks"]}
    assert {parts[part] for part in ("redis", "web", "supervisor", "beat", "default worker", "measure worker")} == {
        "ok"
    }
    assert server.lab.run("up", code=2)["code"] == "already_up"


def test_an_experiments_log_and_its_tasks_page_are_live(server, page):
    sign_in(page, server.lab.run("link")["sign_in_url"])
    points = """for s in 1 2; do echo "{\\"step\\": $n$s, \\"loss\\": $s}"; done >> $SCIENCEDISCOVERY_METRICS"""
    script = f'for n in 1 2 3; do until [ -e go-$n ]; do sleep 0.1; done; echo "<b>line $n"; {points}; done; exit 7'
    experiment = server.http.post("/api/experiments", json={"args": ["sh", "-c", script]}).json()["experiment"]
    directory = Path(server.http.get(f"/api/tasks/{experiment['taskId']}").json()["directory"])
    page.goto(experiment["url"])
    (directory / "go-1").touch()
    page.locator("#log", has_text="<b>line 1").wait_for()
    chart = page.get_by_role("img", name="loss")
    expect(chart.locator(".point")).to_have_count(2)

    set_hidden(page, True)  # so that only the browser can be counting
    running_for = page.locator("dt:text-is('Running for') + dd")
    expect(running_for).not_to_have_text(running_for.inner_text())
    set_hidden(page, False)

    box = chart.locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 0.3 * box["width"], middle := box["y"] + box["height"] / 2), page.mouse.down()
    page.mouse.move(box["x"] + 0.6 * box["width"], middle, steps=2), page.mouse.up()
    page.wait_for_function("chart => chart.layout.xaxis.range[0] > 11", arg=chart.element_handle())
    zoom = chart.evaluate("chart => chart.layout.xaxis.range")
    page.locator("#log").focus()
    page.locator("#log span").evaluate("({firstChild: text}) => getSelection().setBaseAndExtent(text, 3, text, 9)")
    (directory / "go-2").touch()
    page.locator("#log", has_text="<b>line 2").wait_for()
    page.wait_for_function("chart => chart.data[0].x.length == 4", arg=chart.element_handle())
    assert (page.evaluate("String(getSelection())"), chart.evaluate("c => c.layout.xaxis.range")) == ("line 1", zoom)
    expect(page.locator("#log")).to_be_focused()

    page.goto(f"{server.url}/tasks/{experiment['taskId']}")
    (directory / "go-3").touch()
    page.locator(".timeline .badge.failed").wait_for()
