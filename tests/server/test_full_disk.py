"""A full disk gives a clear error and corrupts nothing, and work goes on once there is room."""

import hashlib
import json
import os
import signal
import subprocess
import sys
from unittest import mock

import httpx
import pytest

from apps.campaigns.attempts import advance
from apps.methods.execution import running
from apps.outages import DiskFull
from apps.runners.daemon.runner import Runner
from apps.runners.models import Execution
from tests import sample
from tests.campaign_driver import outcome
from tests.lab import Lab, sign_in
from tests.methods.test_jobs import run, specialist
from tests.programs import need


def held_job(gate):
    return ["sh", "-c", f"echo before; until [ -e {gate} ]; do sleep 0.05; done; seq 20000; exit 7"]


def test_every_door_of_a_server_says_so_and_nothing_is_lost(disk, tmp_path):
    need("redis-server", "valkey-server")
    place = {"SCIENCEDISCOVERY_HOME": str(disk.mount_point / "home"), "TMPDIR": str(disk.mount_point)}
    program = [*disk.enter, sys.executable, "-m", "sciencediscovery"]
    lab = Lab(tmp_path, program, SCIENCEDISCOVERY_SANDBOX="off", **place)
    with lab.up() as server, httpx.Client(base_url=server.url, trust_env=False, timeout=60) as browser:
        http = server.http
        sign_in(browser, server.sign_in_url)
        session = http.post("/api/default-session").json()
        files, accepted = f"/api/sessions/{session['id']}/files", []

        def tool(name, **arguments):
            call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
            reply = http.post("/mcp", json=call, headers={"Accept": "application/json, text/event-stream"})
            return reply.json()["result"]["structuredContent"]

        def upload(size):
            head = json.dumps({"files": {"big": [hashlib.sha256(bytes(size)).hexdigest(), 0o644, size]}})
            body = f"{head}\n".encode() + bytes(size)
            return http.post(f"/api/sessions/{session['id']}/workspace/upload", content=body)

        def by_rest(name):
            reply = http.post("/api/projects", json={"name": name})
            return reply.is_error and (reply.status_code, reply.json()["code"])

        def by_page(name):
            token = browser.cookies["sciencediscovery_csrf"]
            reply = browser.post("/projects/new", data={"name": name, "csrfmiddlewaretoken": token})
            return reply.is_error and (reply.status_code, reply.text)

        def by_cli(name):
            with lab.spawn("project", "create", name) as process:
                code = json.load(process.stdout).get("code")
            return code and (process.returncode, code)

        def first_refusal(make_project):
            """SQLite's log may have room of its own for a while."""
            while True:
                disk.fill()
                if refusal := make_project(name := f"project {len(accepted)}"):
                    return refusal
                accepted.append(name)

        http.post(files, json={"files": {"notes": "the old text"}}).raise_for_status()
        job = http.post("/api/experiments", json={"requestId": "r", "args": held_job(tmp_path / "gate")}).json()
        job = f"/api/experiments/{job['experiment']['id']}"
        sample.eventually(lambda: http.get(job).json()["experiment"]["status"] == "running", pause=0.2)

        assert first_refusal(by_rest) == (503, "disk_full")
        assert first_refusal(by_page) == (503, DiskFull().message)
        assert first_refusal(by_cli) == (2, "disk_full")
        assert tool("workspace_write", session=session["id"], files={"notes": "new" * 99_999})["code"] == "disk_full"
        assert [upload(size).json()["code"] for size in (10**6, 10**7)] == ["disk_full"] * 2  # in memory, and not
        assert tool("workspace_read", session=session["id"], path="notes")["text"] == "the old text"
        assert browser.get("/").status_code == 200

        # A process that dies is replaced even now, and a job that ends keeps its records.
        listed = disk.path / "home/processes.json"
        before = listed.read_text()
        os.kill(json.loads(before)["beat"], signal.SIGKILL)
        sample.eventually(lambda: listed.with_suffix(".draft").exists() or listed.read_text() != before)
        (tmp_path / "gate").touch()
        sample.eventually(lambda: list(disk.path.glob("home/runner/executions/*/0.stdout")))
        disk.free()

        ended = sample.eventually(
            lambda: (now := http.get(job).json()["experiment"])["endedAt"] and now, 120, pause=0.2
        )
        assert (ended["status"], ended["exitCode"]) == ("failed", 7)
        assert upload(10**6).is_success
        names = [project["name"] for project in http.get("/api/projects?pageSize=200").json()["results"]]
        assert sorted(name for name in names if name.startswith("project ")) == sorted(accepted)
    assert server.process.returncode == 0
    check = "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute('PRAGMA integrity_check').fetchone())"
    database = disk.mount_point / "home/db.sqlite3"
    assert subprocess.check_output([*disk.enter, sys.executable, "-c", check, database]) == b"ok\n"
    stored = [path for path in (disk.path / "home/evidence").rglob("*") if path.is_file()]
    assert {hashlib.sha256(path.read_bytes()).hexdigest() == path.name for path in stored} == {True}


@pytest.fixture
def small_store(disk, home, settings):
    """As where the database is on another disk."""
    settings.EVIDENCE_ROOT = disk.path / "evidence"


def test_an_attempt_waits_for_room_for_its_evidence(small_store, disk, campaign_driver, home, monkeypatch):
    gate = home / "gate"
    attempt = campaign_driver.start().edit(5, f"while not os.path.exists({str(gate)!r}): time.sleep(0.02)").submit()
    advance.advance(attempt.id)
    disk.fill()
    with pytest.raises(DiskFull):
        campaign_driver.edit(4).start(directory=str(home.parent / "another"))
    gate.touch()
    sample.eventually((home / f"runner/executions/{attempt.id}-001/exit.json").exists)
    # There may be room again by the time that a failure would be recorded.
    monkeypatch.setattr(advance, "_after_error", lambda *_: pytest.fail("the attempt was given up"))
    with pytest.raises(DiskFull):
        advance.advance(attempt.id)
    disk.free()
    assert outcome(campaign_driver.finish(attempt))[0] == "PASS"
    assert not list(disk.path.rglob(".draft*"))


def test_a_method_job_waits_for_room_for_its_log(small_store, disk, console, tmp_path, home):
    actor, gate = specialist(console, tmp_path), tmp_path / "gate"
    queued = run(actor, f"import os, time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.02)\nprint('done')")
    running.advance(queued["jobId"])
    disk.fill()
    gate.touch()
    sample.eventually((home / f"runner/executions/{Execution.objects.get().id}/exit.json").exists)
    with mock.patch.object(running, "settle", side_effect=AssertionError("it was given up")), pytest.raises(DiskFull):
        running.advance(queued["jobId"])
    disk.free()
    assert actor.finish(queued)["state"] == "succeeded"


class TestRunner:
    @pytest.fixture
    def runner(self, disk, tmp_path):
        runner = Runner(str(disk.path), str(disk.path / "blobs"))
        self.job = {"argv": held_job(tmp_path / "gate"), "cwd": str(tmp_path), "env": {}, "writes": [], "sandbox": None}
        runner.start("job", self.job)
        sample.eventually(lambda: runner.tail("job", 99))
        yield runner
        (tmp_path / "gate").touch()

    def ended(self, runner, name="job"):
        return sample.eventually(lambda: (now := runner.status(name))["state"] in ("ended", "lost") and now)

    @pytest.mark.parametrize("reserve_taken", [False, True])
    def test_a_job_that_ends_keeps_its_log_and_exit_code(self, runner, disk, tmp_path, reserve_taken):
        if reserve_taken:
            (disk.path / "executions/job/reserve").unlink()
        disk.fill()
        (tmp_path / "gate").touch()
        if reserve_taken:
            sample.eventually((disk.path / "executions/job/0.stdout").exists)
            runner.wait("job", 0.3)
            assert runner.status("job")["state"] == "running"
            disk.free()
        status, log = self.ended(runner), runner.tail("job", 10**6)
        assert (status["ending"]["reason"], status["steps"][0]["exit_code"]) == ("finished", 7)
        assert (log[:7], log[-6:]) == ("before\n", "20000\n")

    def test_a_job_can_be_cancelled_and_a_new_one_starts_later(self, runner, disk, tmp_path):
        disk.fill()
        with pytest.raises(OSError, match="No space left"):
            runner.start("next", self.job)
        assert (runner.status("next")["state"], [*disk.path.glob("executions/next/*")]) == ("new", [])
        runner.cancel("job")
        assert self.ended(runner)["ending"]["reason"] == "cancelled"
        disk.free()
        (tmp_path / "gate").touch()
        runner.start("next", self.job)
        assert self.ended(runner, "next")["steps"][0]["exit_code"] == 7
