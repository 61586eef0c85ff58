"""The Runner program by itself: the zipapp on a port, under the oldest Python that it supports and under ours."""

import contextlib
import hashlib
import http.client
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from apps.accounts import vault
from apps.runners.daemon import signing
from apps.runners.daemon.filesystem import transfer
from apps.runners.daemon.sandboxing import sandbox
from apps.runners.daemon.wire import Parcel
from apps.runners.machines import program
from apps.runners.models import Host
from apps.runners.remote.connection import Connection
from tests import sample
from tests.programs import need
from tests.sshd import Link

pytestmark = pytest.mark.xdist_group("program")
TOKEN = "a token that is long enough"
HOLD = "until [ -e {} ]; do sleep 0.02; done"
# Two cards, as nvidia-smi prints them. Somebody else has a process on the second.
NVIDIA_SMI = """#!/bin/sh
case "$1" in
--query-gpu=*) printf '0, GPU-aa, NVIDIA H100 80GB HBM3, 81559\\n1, GPU-bb, NVIDIA GB10, [N/A]\\n' ;;
*) echo 'GPU-bb, 4242' ;;
esac
"""


@pytest.fixture(scope="module", params=["ours", pytest.param("3.8", marks=pytest.mark.installs)])
def python(request, tmp_path_factory):
    if request.param == "ours":
        return sys.executable
    prefix = tmp_path_factory.mktemp("python") / "3.8"
    create = [need("micromamba"), "create", "--yes", "--quiet", "--override-channels", "-c", "conda-forge"]
    subprocess.run([*create, "--prefix", prefix, "python=3.8"], check=True)
    assert subprocess.check_output([prefix / "bin/python", "--version"]).startswith(b"Python 3.8.")
    return str(prefix / "bin/python")


class Served:
    def __init__(self, python, folder):
        self.python, self.folder, self.work = python, folder, folder / "work"
        sample.write(folder, {"bin/nvidia-smi": NVIDIA_SMI, "work/.keep": ""})
        (folder / "bin/nvidia-smi").chmod(0o755)
        (folder / "runner.pyz").write_bytes(program.zipapp())
        self.start()

    def start(self, port=0):
        env = {
            "PATH": f"{self.folder}/bin:/usr/bin:/bin",
            "HOME": str(self.folder),
            "SCIENCE_AGENT_RUNNER_TOKEN": TOKEN,
        }
        command = [self.python, self.folder / "runner.pyz", "serve", "--port", str(port), "--data-dir", "data"]
        self.process = subprocess.Popen(command, env=env, cwd=self.folder, stdout=subprocess.PIPE, text=True)
        self.port = int(self.process.stdout.readline().partition(" port ")[2].partition(".")[0])
        where = {"kind": "direct", "protocol": "http", "address": "127.0.0.1", "port": self.port}
        self.connection = Connection(Host(**where, sealed_secrets=vault.seal({"token": TOKEN})))

    def stop(self):
        with self.process:
            self.process.kill()

    def __call__(self, name, *arguments):
        return self.connection.call(name, arguments)

    def job(self, name, script, **more):
        job = {"argv": ["sh", "-c", script], "cwd": str(self.work), "env": {}, "writes": [], "sandbox": None}
        self("start", name, {**job, **more})

    def block(self, name, script, **more):
        manifest = json.dumps({"a.txt": [hashlib.sha256(b"a").hexdigest(), 0o644, 1]}).encode()
        blobs = {hashlib.sha256(content).hexdigest(): content for content in (manifest, b"a")}
        self("put_blobs", {key: len(blobs[key]) for key in blobs}, Parcel(len(manifest) + 1, iter(blobs.values())))
        step = {"name": "s", "label": {}, "env": {}, "tree": "t", "scratch": "s", "reads": [], "expect": None}
        steps = [{**step, "argv": ["sh", "-c", script], "builds": False, "optional": False}]
        trees = {"t": {"manifest": next(iter(blobs)), "changes": {}, "keep": []}}
        block = {"stage": name, "trees": trees, "env": {}, "steps": steps, "time_limit": 60, "sandbox": None}
        self("start", name, {**block, **more})

    def until(self, name, state):
        return sample.eventually(lambda: (status := self("status", name))["state"] == state and status)

    def printed(self, name):
        self.until(name, "ended")
        return self("tail", name, 1000)

    def states(self, *names):
        time.sleep(0.3)  # in which one that should wait would have begun
        return [status["state"] for status in self("statuses", dict.fromkeys(names, 0)).values()]


@pytest.fixture
def runner(python, tmp_path):
    served = Served(python, tmp_path)
    yield served
    served.stop()


def test_an_altered_replayed_or_late_request_is_refused(runner):
    def post(path, body, headers):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", runner.port)) as raw:
            raw.request("POST", path, body, headers)
            reply = raw.getresponse()
            return json.load(reply).get("code", "accepted")

    def signed(key=TOKEN, age=0):
        return signing.sign(key, "POST", "/cancel", body, now=time.time() - age, instance=runner.connection._instance)

    body, cancelled = b'["one"]', runner.folder / "data/executions"
    forgeries = [
        post("/cancel", b'["two"]', signed()),
        post("/status", body, signed()),
        post("/cancel", body, signed() | {signing.TIME: f"{time.time() + 1:.3f}"}),
        post("/cancel", body, signed() | {signing.NONCE: f"{runner.connection._instance}.0"}),
        post("/cancel", b'["two"]', signed() | {signing.BODY: hashlib.sha256(b'["two"]').hexdigest()}),
        post("/cancel", body, signed(key="another token")),
        post("/cancel", body, {}),
    ]
    assert forgeries == ["bad_signature"] * 7
    assert [post("/cancel", body, signed(age=age)) for age in (32, -32)] == ["late"] * 2
    assert not cancelled.exists()
    genuine = signed(age=20)
    assert [post("/cancel", body, genuine) for _ in range(2)] == ["accepted", "replayed"]
    genuine = signed()
    runner.stop(), runner.start(runner.port)
    assert post("/cancel", body, genuine) == "replayed"


def test_a_job_outlives_the_program_and_runs_once(runner):
    script = f"echo once >> witness; echo ${{SCIENCE_AGENT_RUNNER_TOKEN:-no token}}; {HOLD.format('go')}; exit 7"
    runner.job("one", script)
    runner.until("one", "running")
    runner.stop(), runner.start()
    runner.job("one", script)
    (runner.work / "go").touch()
    assert runner.until("one", "ended")["steps"][0]["exit_code"] == 7
    assert (runner.printed("one"), (runner.work / "witness").read_text()) == ("no token\n", "once\n")


def test_a_job_can_be_cancelled_and_stops_at_a_command_that_fails(runner):
    before = [{"argv": argv, "writes": []} for argv in (["echo", "first"], ["false"], ["echo", "second"])]
    runner.job("one", "echo third", before=before)
    assert runner.printed("one") == "first\n"
    runner.job("late", "sleep 60", time_limit=0.1)
    assert runner.until("late", "ended")["ending"]["reason"] == "timed_out"
    runner.job("two", "setsid sleep 987.6 & sleep 987.6")
    runner.until("two", "running")
    runner("cancel", "two")
    assert runner.until("two", "ended")["ending"]["reason"] == "cancelled"
    assert not sample.processes_with("987.6")


@pytest.mark.parametrize("walls", [None, {"shown": [], "gaps": []}], ids=["no-sandbox", "sandbox"])
def test_a_block_runs_on_the_files_that_it_was_sent_and_notices_an_edit(runner, walls):
    if walls and (problem := sandbox.problem(str(runner.work))):
        pytest.skip(problem)
    runner.block("one", "cat a.txt; printf b > a.txt", sandbox=walls)
    assert (runner.printed("one"), runner("status", "one")["steps"][0]["changed"]) == ("a", ["t/a.txt"])
    assert (runner("read", "one", ["0.stdout"]), runner("verify", "one")) == (["YQ=="], ["t/a.txt"])


def test_gpus_are_queued_for_and_handed_out(runner):
    assert [(gpu["name"], gpu["memory_bytes"]) for gpu in runner("probe")["gpus"]] == [
        ("NVIDIA H100 80GB HBM3", 81559 * 2**20),
        ("NVIDIA GB10", None),
    ]
    show = 'echo "<$CUDA_VISIBLE_DEVICES>"; '
    for name in ("a", "b"):
        runner.job(name, show + HOLD.format(name), gpus=1)
        runner.until(name, "running")
    runner.job("both", show, gpus=2)
    assert runner.states("both") == ["queued"]
    runner.job("small", show, gpus=1), runner.job("none", show), runner.job("dropped", show, gpus=1)
    assert runner.printed("none") == "<>\n"
    (runner.work / "a").touch()
    runner.until("a", "ended")
    assert runner.states("both", "small") == ["queued", "queued"]  # the small one does not jump the queue
    runner("cancel", "dropped")
    assert runner.until("dropped", "ended")["steps"] == []
    (runner.work / "b").touch()
    assert [runner.printed(name) for name in ("a", "b", "both", "small")] == ["<0>\n", "<1>\n", "<0,1>\n", "<0>\n"]


def test_cpus_are_queued_for_and_come_back_when_their_holder_dies(runner):
    runner.job("all", "sleep 60", cpus=runner("probe")["cpus"])
    runner.until("all", "running")
    runner.job("one", "true", cpus=1)
    assert runner.states("one") == ["queued"]
    holder = int((runner.folder / "data/executions/all/claimed").read_text())
    (child,) = map(int, Path(f"/proc/{holder}/task/{holder}/children").read_text().split())
    os.kill(holder, 9), os.killpg(child, 9)
    runner.until("one", "ended"), runner.until("all", "lost")


def test_a_measurement_has_the_machine_or_if_shared_only_its_gpus(runner):
    runner.job("early", HOLD.format("go"), gpus=1)
    runner.until("early", "running")
    runner.block("shared", "echo $CUDA_VISIBLE_DEVICES", shared=True, gpus=1)
    assert runner.printed("shared") == "1\n"
    assert runner("status", "shared")["ending"]["other_gpu_processes"] == 1
    runner.block("alone", "true")
    assert runner.states("alone") == ["queued"]
    runner.job("late", "true")
    late = runner.until("late", "ended")["steps"][0]  # a waiting measurement does not idle the machine
    (runner.work / "go").touch()
    alone = runner.until("alone", "ended")["steps"][0]
    assert late["started_at"] + late["seconds"] < alone["started_at"]


def test_files_travel_both_ways_and_a_damaged_one_does_not_arrive(runner, tmp_path):
    here, there, back = (str(tmp_path / name) for name in ("here", "there", "back"))
    sample.write(Path(here), {"a/b é.txt": "b" * 2**20, "empty": "", "c": "c"})
    Path(here, "link").symlink_to("c")
    listing = transfer.listing(here)
    files = listing["files"]
    assert (list(files), listing["skipped"]) == (["a/b é.txt", "c", "empty"], ["link"])
    Path(here, "c").write_text("x")
    assert runner("receive", there, files, [], transfer.send(here, files)) == ["c"]
    assert runner("compare", there, files) == {"missing": ["c"], "different": [], "other_mode": [], "obstructed": []}
    arrived = runner("listing", there, ".")["files"]
    assert transfer.receive(back, arrived, runner("send", there, arrived)) == []
    assert Path(back, "a/b é.txt").read_text() == "b" * 2**20

    shutil.rmtree(f"{there}/a"), Path(there, "a").symlink_to(back)
    assert runner("compare", there, files)["obstructed"] == ["a/b é.txt"]
    for name in ("a/c", "../c"):
        with pytest.raises(OSError, match=r"is a link|not a plain relative path"):
            runner("receive", there, {name: files["empty"]}, [], Parcel(0, iter([])))
    with pytest.raises(OSError, match="neither a workspace nor"):
        runner("erase", f"{runner.folder}/data/workspaces/../../here")


def test_a_self_managed_runner_is_registered_and_its_token_never_travels(runner, api, console):
    with contextlib.closing(Link(runner.port)) as link:
        given = {
            "name": "own",
            "connectionKind": "direct",
            "endpoint": {"protocol": "http", "host": "127.0.0.1", "port": link.port},
        }
        card = api.post("/api/remote-hosts", {**given, "token": "not the right token"}).json()
        assert (card["state"], "token" in card["problem"]) == ("credentials_refused", True)
        card = api.put("/api/remote-hosts/own/credentials", {"token": TOKEN}).json()
        assert (card["state"], card["credentials"], len(card["machine"]["gpus"])) == ("connected", ["token"], 2)
        project = api.post("/api/projects", {"name": "p", "remoteRunnerHostIds": [card["id"]]}).json()
        session = api.post(f"/api/projects/{project['id']}/sessions", {"title": "s"}).json()
        route, asked = (
            f"/api/sessions/{session['id']}/commands",
            {"runner": "own", "args": ["printenv", "CUDA_VISIBLE_DEVICES"]},
        )
        assert api.post(route, {**asked, "gpus": 1.5}).json()["output"] == "0,1\n"
        assert api.post(route, {**asked, "gpus": 3}).json()["error"] == "It asks for 3 GPUs, and own has 2."
        api.patch(f"/api/projects/{project['id']}/experiment-policy", {"gpuHoursCap": 0})
        assert api.post(route, {**asked, "gpus": 1}).json()["code"] == "gpu_hours_spent"
        assert b"X-Runner-Signature" in link.sent
        assert TOKEN.encode() not in link.sent


def test_it_does_not_start_without_a_token(runner):
    ran = subprocess.run([runner.python, runner.folder / "runner.pyz", "serve"], env={}, capture_output=True, text=True)
    assert (ran.returncode, "SCIENCEDISCOVERY_RUNNER_TOKEN" in ran.stderr) == (1, True)
