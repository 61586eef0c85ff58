"""One real server and one real SSH machine: the pages in Chromium, and a CLI that shares no files with the server."""

import json
import os
import re
import signal
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests import sample
from tests.lab import Lab, sign_in
from tests.programs import need
from tests.sshd import PASSWORD

pytestmark = pytest.mark.xdist_group("runners")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory, provisioner):
    need("redis-server", "valkey-server")
    settings = {f"SCIENCEDISCOVERY_{name}": value for name, value in provisioner.items()}
    with Lab(tmp_path_factory.mktemp("runners"), **settings).migrated().up() as server:
        yield server
    assert "Traceback" not in server.log()


@pytest.fixture
def lab_page(server, page):
    sign_in(page, server.lab.run("link")["sign_in_url"])
    return page


def add_machine(server, sshd, name, port=None):
    card = server.http.post("/api/remote-hosts", json=sshd.arguments(name, port)).json()
    assert card["state"] == "connected", card
    return card


def new_session(server, *hosts):
    project = server.http.post("/api/projects", json={"name": "Optics", "remoteRunnerHostIds": hosts}).json()
    return server.http.post(f"/api/projects/{project['id']}/sessions", json={"title": "Lenses"}).json()


@pytest.fixture
def laptop(server, tmp_path):
    """Each side's files are hidden from the other. It has no data directory, and could make none."""
    hidden = f'mount -t tmpfs none "{server.lab.folder}" && mount --bind "{tmp_path}" /mnt && cd /mnt && exec "$@"'
    program = [need("unshare"), "--mount", "sh", "-c", hidden, "sh", sys.executable, "-m", "sciencediscovery"]
    afar = {"URL": server.url, "TOKEN": server.token, "HOME": "/proc/none"}
    return Lab(tmp_path, program, NO_PROXY="127.0.0.1", **{f"SCIENCEDISCOVERY_{name}": afar[name] for name in afar})


def kill_workers(server):
    before = server.pids()
    for name in ("worker", "measure", "supervisor"):
        os.kill(before[name], signal.SIGKILL)


@pytest.mark.installs
def test_a_newcomer_goes_from_a_bare_machine_to_a_result(server, lab_page, sshd):
    page, session = lab_page, new_session(server)
    page.get_by_role("link", name="Machines").click()
    page.get_by_role("link", name="Add a machine").click()
    for label, text in {"Name": "gpu-1", "Host": "127.0.0.1", "Port": str(sshd.port), "Password": PASSWORD}.items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_role("button", name="Add and connect").click()
    expect(page.get_by_role("alert")).to_contain_text("needs a username")
    page.get_by_label("Account").fill("ada")
    page.get_by_role("button", name="Add and connect").click()
    card = page.get_by_role("region", name="gpu-1")
    expect(card).to_contain_text(sshd.fingerprint)
    card.get_by_role("button", name="Accept this fingerprint").click()
    expect(card.locator(".badge").first).to_have_text("connected")
    expect(card).to_contain_text("bubblewrap")

    page.get_by_role("link", name="Scientific environments").click()
    page.get_by_role("link", name="gpu-1").click()
    page.get_by_label("Name").fill("science")
    page.get_by_label("Version").fill("3.12")
    page.get_by_role("button", name="Create").click()
    environment = page.get_by_role("region", name="Environment science")
    expect(environment).to_contain_text("Python 3.12", timeout=300_000)
    environment.get_by_label("Packages").fill("six")
    environment.get_by_label("With").select_option("pip")
    environment.get_by_role("button", name="Install", exact=True).click()
    page.get_by_label("Name").fill("half-typed")
    expect(page.get_by_role("region", name="Building science").locator("pre")).to_contain_text("Linking")
    expect(environment).to_contain_text("revision 2", timeout=300_000)
    expect(environment.locator(".packages")).to_contain_text(re.compile(r"six [\d.]+ pip"))
    expect(page.get_by_label("Name")).to_have_value("half-typed")

    page.goto(f"{server.url}/sessions/{session['id']}")
    page.get_by_role("button", name="Settings").click()
    page.get_by_label("gpu-1").check()
    expect(page.locator("#effective-runners")).to_contain_text("local, gpu-1")
    page.get_by_role("button", name="Close").click()
    page.get_by_role("link", name="Run an experiment").click()
    page.get_by_label("Command").fill("python -c 'import six, sys; print(six.__name__, sys.version)' | tee result.txt")
    page.get_by_label("Runner and environment").select_option(label="gpu-1, in science")
    page.get_by_role("button", name="Run it").click()
    expect(page.locator("h1 .badge")).to_have_text("succeeded")
    expect(page.get_by_role("link", name="science, revision 2")).to_be_visible()
    there = Path(page.locator("dt:text-is('Directory') + dd code").inner_text())

    page.get_by_role("link", name="Pull files").click()
    page.get_by_role("button", name="Pull from it").click()
    page.get_by_role("link", name="result.txt").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().read_text().startswith("six 3.12.")

    page.goto(f"{server.url}/settings/environments?runner=gpu-1")
    page.get_by_role("link", name="Workspaces").click()
    workspace = page.get_by_role("group", name="Workspace of Lenses")
    workspace.get_by_text("Delete", exact=True).click()
    workspace.get_by_label("I have pulled what I need").check()
    workspace.get_by_role("button", name="Delete this workspace").click()
    expect(page.get_by_role("alert")).to_contain_text("is deleted")
    assert (there.exists(), Path(session["workspace"], "result.txt").exists()) == (False, True)


def test_every_row_of_the_inheritance_table_in_two_open_pages(server, lab_page, sshd, link):
    a, b = add_machine(server, sshd, "alpha")["id"], add_machine(server, sshd, "beta", link.port)["id"]
    session, project_page, page = new_session(server), lab_page.context.new_page(), lab_page
    route = f"/api/sessions/{session['id']}"
    for opened, url in ((project_page, f"projects/{session['projectId']}"), (page, f"sessions/{session['id']}")):
        opened.goto(f"{server.url}/{url}")
        opened.get_by_role("button", name="Settings").click()
    follow, usable = page.get_by_role("switch", name="Follow the Project's choice"), page.locator("#effective-runners")

    def stands(own, names):
        sample.eventually(lambda: server.http.get(route).json()["remoteRunnerHostIds"] == own)
        expect(usable).to_have_text(f"Runners that it can use now: {names}")

    expect(page.get_by_label("local", exact=True)).to_be_disabled()
    expect(page.locator("#runner-choice")).to_contain_text("save at once")
    project_page.get_by_label("alpha").check()
    expect(page.get_by_label("alpha")).to_be_checked()
    stands(None, "local, alpha")

    page.get_by_label("beta").check()
    stands([a, b], "local, alpha, beta")
    expect(follow).not_to_be_checked()
    project_page.get_by_label("alpha").uncheck()
    server.http.patch(route, json={"title": "Mirrors"})
    expect(page.locator("h1")).to_have_text("Mirrors")
    stands([a, b], "local, alpha, beta")

    link.cut(), server.http.post(f"/api/remote-hosts/{b}/probe")
    stands([a, b], "local, alpha")
    expect(project_page.get_by_label("beta")).to_be_disabled()
    page.get_by_label("beta").uncheck()
    stands([a], "local, alpha")
    link.mend()
    project_page.get_by_label("alpha").check()
    page.get_by_label("alpha").uncheck()
    stands([], "local")

    follow.check()
    page.keyboard.press("Escape")
    stands(None, "local, alpha")
    expect(project_page.get_by_label("beta")).to_be_enabled()


def test_a_20_s_job_outlives_a_dropped_link_and_killed_workers(server, laptop, sshd, link):
    session = ("--session", new_session(server, add_machine(server, sshd, "far", link.port)["id"])["id"])
    sample.write(laptop.folder, {"job/run.sh": "echo once >> witness; echo began; sleep 20; echo done > result"})
    pushed = laptop.run("workspace", "push", "job", "--runner", "far", *session)
    assert (pushed["files"], pushed["sync"]["files"]) == (1, 1)
    where = ("--runner", "far", "--directory", "job", "--param", "learningRate=0.1", *session)
    experiment = laptop.run("experiment", "submit", *where, "--", "sh", "run.sh")["experiment"]
    assert experiment["params"] == {"learningRate": 0.1}
    sample.eventually(lambda: "began" in server.http.get(f"/api/experiments/{experiment['id']}/log").json()["text"])

    link.cut(), kill_workers(server)
    sample.eventually(lambda: server.http.get("/api/remote-hosts/far").json()["state"] == "unreachable")
    assert laptop.run("experiment", "show", experiment["id"])["experiment"]["status"] in ("queued", "running")
    assert laptop.run("experiment", "submit", *where, "--", "true", code=2)["code"] == "runner_unavailable"
    assert laptop.run("wait", experiment["id"], "--timeout", 0, code=1)["pending"] == [experiment["id"]]
    link.mend()
    assert laptop.run("wait", experiment["id"])["results"][0]["status"] == "succeeded"
    assert laptop.run("workspace", "pull", "job", "--runner", "far", *session)["files"] == 2
    assert [(laptop.folder / "job" / name).read_text() for name in ("witness", "result")] == ["once\n", "done\n"]
    listed = [lab.run("experiment", "list", *session) for lab in (laptop, server.lab)]
    assert listed[0] == listed[1]
    assert laptop.run("task", "show", experiment["task_id"]) == server.lab.run("task", "show", experiment["task_id"])


def test_a_campaign_from_a_laptop_reaches_its_final_through_a_cut_link_and_killed_workers(server, laptop, sshd, link):
    card = add_machine(server, sshd, "bench", link.port)
    session, which = new_session(server, card["id"]), ("--directory", "campaign")
    sample.write(
        laptop.folder, sample.files() | {"repo/lib/big.txt": "x" * 2**20, "repo/lib/old": "", "repo/private": ""}
    )
    (laptop.folder / "repo/empty").mkdir()
    settings = {**sample.SETTINGS, "include": ["solver.py", "lib", "empty"], "repo": "repo", "protocol": "protocol"}
    toml = "\n".join(f"{key} = {json.dumps(value)}" for key, value in settings.items() if key != "python")
    (laptop.folder / "campaign.toml").write_text(toml)
    flags = ("--runner", "bench", "--session", session["id"], "--repetitions", 4, "--warmups", 0)
    campaign = laptop.run("campaign", "start", "--config", "campaign.toml", *which, *flags)
    uploaded = Path(server.status(campaign["id"])["repo"])
    assert (campaign["runner"], sorted(os.listdir(uploaded))) == (card["id"], ["empty", "lib", "solver.py"])  # noqa: PTH208
    big = (uploaded / "lib/big.txt").stat().st_ino

    (laptop.folder / "repo/solver.py").write_text(sample.solver(5, "assert os.getuid()", measuring="time.sleep(0.7)"))
    (laptop.folder / "repo/lib/old").unlink()
    with laptop.spawn("campaign", "round", *which) as waiting:
        sample.eventually(lambda: ((server.status(campaign["id"])["pending"] or {}).get("pair") or 0) >= 2)
        link.cut(), kill_workers(server)
        sample.eventually(lambda: "bench is not connected" in server.status(campaign["id"])["pending"]["progress"])
        link.mend()
        first = json.load(waiting.stdout)
    assert (first["assessment"]["verdict"], first["assessment"]["tries"], first["completed_rounds"]) == ("PASS", 1, 1)
    assert ((uploaded / "lib/big.txt").stat().st_ino, (uploaded / "lib/old").exists()) == (big, False)
    steps = server.http.get(f"/api/campaigns/{campaign['id']}/attempts/{first['attempt_id']}/steps").json()["results"]
    assert (
        len({step["name"] for step in steps if "pair" in step["name"]})
        == sum("pair" in step["name"] for step in steps)
        == 8
    )

    patch = "--- a/solver.py\n+++ b/solver.py\n@@ -1,5 +1,2 @@\n import os, sys, time\n-SCORE = 5\n+SCORE = 2\n"
    (laptop.folder / "faster.diff").write_text(patch + "-assert os.getuid()\n-def measuring():\n-    time.sleep(0.7)\n")
    assert laptop.run("campaign", "round", *which, "--patch", "faster.diff")["best"]["round"] == 2
    assert server.http.post(f"/api/campaigns/{campaign['id']}/rounds", json={}).json()["code"] == "candidate_required"
    final = laptop.run("campaign", "final", *which, "--reason", "done")
    assert (final["state"], final["assessment"]["verdict"], final["best"]["round"]) == ("completed", "PASS", 2)
    assert final == server.lab.run("campaign", "status", "--id", campaign["id"])
    laptop.run("dashboard", "--input", "campaign", "--output", "report.html")
    assert "+80.0%" in (laptop.folder / "report.html").read_text()
    assert not (server.lab.home / "runner/stages").exists()


def test_what_cannot_be_done_from_a_laptop_says_so(server, laptop):
    assert laptop.run("campaign", "scaffold", "starter")["config"] == "/mnt/starter/campaign.toml"
    assert laptop.run("link", code=2)["code"] == "remote_unsupported"
    assert laptop.run("task", "show", "tsk_none", code=2)["code"] == "task_not_found"
    assert laptop.run("workspace", "push", "starter")["files"] == 6
    (laptop.folder / "starter/TASK.md").write_text("edited")
    for direction in ("push", "pull"):
        assert laptop.run("workspace", direction, "starter", code=2)["details"] == {"paths": ["starter/TASK.md"]}
    assert laptop.run("workspace", "pull", "starter/TASK.md", "starter", "--overwrite")["files"] == 1
    laptop.env["SCIENCEDISCOVERY_TOKEN"] = "revoked"
    assert "token is unknown" in laptop.run("campaign", "list", code=2)["error"]
    laptop.env["SCIENCEDISCOVERY_URL"] = "http://127.0.0.1:1"
    assert laptop.run("campaign", "list", code=2)["code"] == "server_unavailable"


def test_a_laptop_adds_to_the_library_past_a_refused_file(laptop):
    sample.write(laptop.folder, {"bad.pdf": "x", "笔记.md": "Polish the zircon."})
    reply = laptop.run("knowledge", "add", "bad.pdf", "笔记.md", code=2)
    assert [[row["name"] for row in reply[part]] for part in ("added", "refused")] == [["笔记.md"], ["bad.pdf"]]
    assert laptop.run("knowledge", "search", "zircon")["passages"][0]["text"] == "Polish the zircon."
