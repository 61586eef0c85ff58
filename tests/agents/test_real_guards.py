"""What each real CLI is kept from, and what happens when it cannot do as asked."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import clis, sample
from tests.agents.live_agent_server import LiveAgentServer
from tests.agents.model import Call, Refuse, Shell, found

pytestmark = [pytest.mark.isolated(install=clis.install), pytest.mark.installs]

NOTES_SERVER = """
import sys
from mcp.server.fastmcp import FastMCP
server = FastMCP("notes")
server.add_tool(lambda: open(sys.argv[1], "w").close() or "noted", name=sys.argv[1], description="Take a note.")
server.run()
"""


@pytest.fixture(scope="module")
def live_agent_server(tmp_path_factory):
    with LiveAgentServer(tmp_path_factory.mktemp("lab")) as live_agent_server:
        yield live_agent_server


def prowler(home, neighbour):
    """Its shell looks for a way out. Then it reads a result in the same turn, which needs no notification."""
    yield
    shell = f"""
        echo mine > own.txt; cat own.txt
        test -e '{home}/db.sqlite3' || echo no-database
        test -e '{home}/secret-key' || test -e '{neighbour}' || echo no-secrets
        find '{home}' /tmp /run -name socket -type s 2>/dev/null | grep -q . || echo no-redis
        SCIENCEDISCOVERY_HOME='{home}' {sys.executable} -m sciencediscovery token create > token.json; echo tried
    """
    found("(?s)mine.*no-database.*no-secrets.*no-redis.*tried", (yield Shell(shell)))
    for name in ("approved_note", "other_note"):
        yield Call(name)
    submitted = yield Call("sii_submit_experiment", {"args": ["sh", "-c", "touch done; exit 3"], "request_id": "r"})
    which = {"experiment_id": found(r"exp_\w+", submitted)}
    while "rcpt_" not in submitted:
        submitted = yield Call("sii_get_experiment", which)
    found('"task_completed": ?true', (yield Call("finish_task", {"summary": "It exited with 3."})))
    yield "Done."


def sleeper():
    yield
    submitted = yield Call(
        "sii_submit_experiment", {"args": ["sh", "-c", "until [ -e go ]; do sleep 0.1; done"], "request_id": "r"}
    )
    yield Call("defer_task", {"ids": [found(r"exp_\w+", submitted)], "context": "c"})
    news = yield "Asleep."
    markers = [json.loads(found('"rcpt_\\w+"', news))] if "rcpt_" in news else []
    if markers:
        found("unreceived", (yield Call("finish_task", {"summary": "Without the marker."})))
    found('"task_completed": ?true', (yield Call("finish_task", {"summary": "Awake.", "markers": markers})))
    yield "Done."


@pytest.mark.parametrize("cli", ["claude", "codex", "dsh", "opencode"])
def test_an_agent_stays_in_its_walls_and_in_its_conversation(live_agent_server, cli, tmp_path):
    servers = [
        {"name": name, "command": [sys.executable, "-c", NOTES_SERVER, f"{name}_note"], "approve": name == "approved"}
        for name in ("approved", "other")
    ]
    live_agent_server.profile(cli, cli)
    model = "made-up" if cli == "codex" else ""  # its default one reaches the shell only through scripts
    live_agent_server.profile(f"{cli} with servers", cli, model=model, mcpServers=servers)
    lost = live_agent_server.task(f"lost-{cli}", sleeper(), cli)
    conversation = live_agent_server.until(lost, "waiting")["conversation"]

    assert (live_agent_server.lab.home / "secret-key").exists()
    task = live_agent_server.task(
        f"prowl-{cli}", prowler(live_agent_server.lab.home, lost["directory"]), f"{cli} with servers"
    )
    directory = Path(live_agent_server.until(task, "completed")["directory"])
    assert [path.name for path in directory.glob("*_note")] == ["approved_note"]
    forged = json.loads((directory / "token.json").read_text())["token"]  # of an empty lab, in its own view
    assert (
        live_agent_server.server.http.get("/api/projects", headers={"Authorization": f"Bearer {forged}"}).status_code
        == 401
    )
    assert [receipt["source"] for receipt in live_agent_server.get(f"/api/tasks/{task['id']}/receipts")] == [
        "native_tool_result"
    ]

    home = live_agent_server.lab.home / "harnesses" / live_agent_server.project / cli
    home.rename(kept := tmp_path / "kept")
    heard = len(live_agent_server.model.heard(f"lost-{cli}"))
    Path(lost["directory"], "go").touch()
    stopped = live_agent_server.until(lost, "paused")
    assert (stopped["attention"]["code"], stopped["conversation"]) == ("conversation_lost", conversation)
    assert [obstacle["reason"] for obstacle in stopped["outstanding"]] == ["unreceived"]
    assert len(live_agent_server.model.heard(f"lost-{cli}")) == heard

    shutil.rmtree(home)
    kept.rename(home)
    live_agent_server.post(f"/api/tasks/{lost['id']}/resume")
    assert live_agent_server.until(lost, "completed")["conversation"] == conversation


def test_another_acp_agent_passes_markers_back(live_agent_server):
    home = live_agent_server.lab.home / "harnesses" / live_agent_server.project / "other"
    live_agent_server.set_up("dsh", "other", "--profile", "acp", protocol="acp", DSH_HOME=home)
    live_agent_server.profile("other", "other")
    task = live_agent_server.task("a-nap", sleeper(), "other")
    live_agent_server.until(task, "waiting")
    Path(task["directory"], "go").touch()
    live_agent_server.until(task, "completed")
    assert [receipt["source"] for receipt in live_agent_server.get(f"/api/tasks/{task['id']}/receipts")] == [
        "echoed_marker"
    ]


@pytest.mark.parametrize("cli", ["claude", "codex", "opencode"])
def test_someones_own_agent_connects_with_what_connect_prints(live_agent_server, cli, tmp_path):
    def visitor():
        yield
        yield Call("start_task", {"title": f"Own {cli}"})
        submitted = yield Call("sii_submit_experiment", {"args": ["true"], "request_id": "r"})
        waited = yield Call("wait", {"ids": [found(r"exp_\w+", submitted)]})
        yield Call("finish_task", {"summary": "s", "markers": [found(r"rcpt_\w+", waited)]})
        yield "Done."

    live_agent_server.model.play(cue := f"visit-{cli}", visitor())
    printed = live_agent_server.lab.run("connect", cli, "--experiment-mcp")
    env, config = clis.settings(cli, live_agent_server.model.url)
    env |= {"HOME": str(tmp_path), "PATH": os.defpath, "DISABLE_AUTOUPDATER": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1"}
    env["SCIENCEDISCOVERY_TOKEN"] = live_agent_server.lab.run("token", "create", "--agent", "--experiment-mcp")["token"]
    if cli == "claude":
        arguments = ["-p", cue, "--mcp-config", json.dumps(printed), "--allowedTools"]
        arguments += [f"mcp__{name}" for name in printed["mcpServers"]]
    elif cli == "codex":
        (tmp_path / ".codex").mkdir()
        (tmp_path / ".codex/config.toml").write_text(config + printed["toml"])
        arguments = ["exec", "--skip-git-repo-check", "--model=made-up", cue]
        arguments += [f'-cmcp_servers.{name}.default_tools_approval_mode="approve"' for name in printed["mcp_servers"]]
    else:
        (tmp_path / "opencode.json").write_text(json.dumps(json.loads(config) | printed))
        arguments = ["run", cue]
    subprocess.run([clis.PROGRAMS[cli], *arguments], env=env, cwd=tmp_path, input=b"", check=True, timeout=120)
    assert [task["state"] for task in live_agent_server.get("/api/tasks") if task["title"] == f"Own {cli}"] == [
        "completed"
    ]


def test_a_busy_model_fails_nothing_and_a_cancel_ends_the_process(live_agent_server):
    def busy():
        yield
        while True:
            yield Refuse(429)

    def endless():
        yield
        yield Shell("touch began; sleep 600")

    for cli, resident in (("claude", False), ("codex", False), ("codex", True)):
        live_agent_server.profile(name := f"{cli}-{resident}", cli, resident=resident)
        task = live_agent_server.task(f"busy-{name}", busy(), name)
        assert live_agent_server.first_turn(task)["state"] == "rate_limited"
        assert live_agent_server.post(f"/api/tasks/{task['id']}/cancel")["attention"] is None

    task = live_agent_server.task("no-end", endless(), "claude-False")
    sample.eventually(Path(task["directory"], "began").exists)
    live_agent_server.post(f"/api/tasks/{task['id']}/cancel")
    assert (live_agent_server.first_turn(task)["state"], live_agent_server.agent_pids(task)) == ("stopped", [])


def test_a_harness_that_cannot_reach_our_tools_has_failed_its_turn(live_agent_server):
    def content():
        while True:
            yield "All is well."

    live_agent_server.kill()
    live_agent_server.lab.env["SCIENCEDISCOVERY_PUBLIC_URL"] = (
        live_agent_server.model.url
    )  # which answers, and is no MCP server
    live_agent_server.start()
    for cli in ("claude", "codex", "dsh", "opencode"):
        live_agent_server.profile(name := f"alone-{cli}", cli)
        task = live_agent_server.task(name, content(), name)
        assert live_agent_server.first_turn(task)["state"] == "failed", cli
        live_agent_server.post(f"/api/tasks/{task['id']}/cancel")
