"""What a newcomer gets: a fresh clone, a wheel, a git URL, and a machine without Redis."""

import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests import sample
from tests.lab import Lab, sign_in
from tests.programs import need

pytestmark = pytest.mark.installs
ROOT = Path(__file__).parents[2]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def path_with(folder, *programs):
    """A PATH that has these programs and no others."""
    folder.mkdir()
    for program in programs:
        (folder / program).symlink_to(need(program))
    return str(folder)


@pytest.fixture
def clone(tmp_path):
    """A repository of the working tree as it is now."""
    git, target = need("git"), tmp_path / "clone"
    for name in run(git, "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Test"]):
        run(git, *command, cwd=target)
    return target


def demo(clone, **env):
    printed = run(clone / "scripts/demo", env=os.environ | env)
    reasons = re.findall(r"^  (?:PASS|FAIL) \((\w+)\)", printed, re.M)
    del reasons[6], reasons[1:3]  # these three rest on the seeds that were drawn, or on a few per cent of noise
    assert reasons == [
        *("quality_rejected", "gain_established", "gain_established", "guard_broken", "metric_not_corroborated"),
        "gain_established",
    ]
    assert "prepared in advance" in printed
    assert sample.processes_with(f"{clone}/.venv") == []
    assert run("git", "status", "--porcelain", cwd=clone) == ""
    return printed


def test_the_demo_runs_in_a_fresh_clone(clone):
    need("redis-server", "valkey-server")
    printed = demo(clone)
    assert "/sign-in/" in printed
    assert re.search(r"(?s)scripted MCP client.*Submit.*refused.*Sleep.*Wake.*Finish: completed", printed)


@pytest.mark.slow
def test_the_demo_runs_without_redis(clone, tmp_path):
    run(clone / "scripts/setup")
    # The pinned download goes to a port of our own on which nothing listens.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        mirror = f"http://127.0.0.1:{closed.getsockname()[1]}"
        path = path_with(tmp_path / "bin", "bash", "dirname", "cat", "cksum")
        printed = demo(
            clone, PATH=path, SCIENCEDISCOVERY_MICROMAMBA_BASE_URL=mirror, SCIENCEDISCOVERY_PROVISIONER_PATH=""
        )
    assert "apt install redis-server" in printed
    assert "Lennard-Jones" in (clone / ".demo/report.html").read_text()


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_install_runs_a_campaign_and_serves_its_pages(clone, tmp_path, source):
    need("redis-server", "valkey-server")
    uv = [sys.executable, "-m", "uv", "--quiet"]  # the demo covers pip, which takes much longer
    package = f"git+{clone.as_uri()}"
    if source == "wheel":
        run(*uv, "build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, clone)
        (package,) = tmp_path.glob("*.whl")
    run(*uv, "venv", "--python", sys.executable, tmp_path / "venv")
    run(*uv, "pip", "install", "--python", tmp_path / "venv", package)
    shutil.rmtree(clone)

    lab = Lab(tmp_path / "outside", program=[tmp_path / "venv/bin/sciencediscovery"])
    lab.run("campaign", "scaffold", "starter")
    url = lab.run("campaign", "start", "--config", "starter/campaign.toml", "--repetitions", 1)["url"]
    which = ("--directory", "starter/campaign")
    assert lab.run("campaign", "round", *which, "--again")["assessment"]["quality_passed"]
    with lab.up() as server, httpx.Client(base_url=server.url, follow_redirects=True, trust_env=False) as browser:
        assert lab.run("campaign", "round", *which, "--again")["completed_rounds"] == 2
        assert lab.run("campaign", "final", *which, "--reason", "done")["state"] == "completed"
        sign_in(browser, server.sign_in_url)
        for path in (httpx.URL(url).path, "/admin/", "/api/docs"):
            assets = re.findall(r'"(/static/[^"]+)"', browser.get(path).raise_for_status().text)
            assert {browser.get(asset).status_code for asset in assets} == {200}
    assert lab.run("dashboard", "--input", which[1], "--output", "report.html")["output"]


def test_up_installs_a_redis_where_there_is_none(tmp_path):
    lab = Lab(tmp_path, PATH=path_with(tmp_path / "bin", "micromamba"))
    with lab.up() as server:
        assert Path(f"/proc/{server.pids()['redis']}/exe").resolve().is_relative_to(lab.home)


WORKLOAD = """
import json, random, sys, time
from packaging.requirements import Requirement

rng = random.Random(int(sys.argv[1]))
def line(number):
    extras = rng.choice(["", "[test]", "[docs,test]"])
    versions = ",".join(f"{rng.choice(['>=', '<', '!=', '~='])}{rng.randrange(9)}.{rng.randrange(30)}" for _ in "ab")
    marker = rng.choice(["", '; python_version >= "3.9"', '; os_name == "posix" and extra == "test"'])
    return f"project-{number}{extras}{versions}{marker}"
lines = [line(number) for number in range(1500)]
began = time.process_time()
parsed = list(map(Requirement, lines))
seconds = time.process_time() - began
if sys.argv[2] == "print":
    print(json.dumps([[r.name, sorted(r.extras), sorted(map(str, r.specifier)), str(r.marker)] for r in parsed]))
else:
    json.dump({"seconds": seconds}, open(sys.argv[2], "w"))
"""
JUDGE = """
import json, os, subprocess, sys
workload, seed, result, *sides = sys.argv[1:]
command = [sys.executable, workload, seed, "print"]
outputs = {subprocess.check_output(command, env={"PYTHONPATH": side}) for side in sides}
json.dump({"passed": len(outputs) == 1}, open(result, "w"))
"""


@pytest.mark.slow
def test_packaging_26_beats_25_and_a_comment_does_not(tmp_path):
    for name, version in {"repo": "25.0", "newer": "26.0"}.items():
        run(sys.executable, "-m", "pip", "install", "--quiet", "--target", tmp_path / name, f"packaging=={version}")
    sample.write(tmp_path, {"protocol/workload.py": WORKLOAD, "protocol/judge.py": JUDGE})
    lab, which = Lab(tmp_path).migrated(), ("--directory", "campaign")
    lab.run(
        *("campaign", "start", *which, "--repo", "repo", "--include", "packaging", "--protocol", "protocol"),
        *("--measure-command", "{python} {protocol}/workload.py {seed} {result}", "--python", sys.executable),
        *("--metric-key", "seconds", "--direction", "minimize"),
        "--quality-command",
        "{python} -I {protocol}/judge.py {protocol}/workload.py {seed} {result} {candidate} {baseline}",
        # With no gate, one run in about 150 would rightly let the comment through. The pairs are for a busy machine.
        *("--min-improvement-pct", 5, "--max-pairs", 200),
    )
    with (tmp_path / "repo/packaging/requirements.py").open("a") as file:
        file.write("# Only a comment.\n")
    assert lab.run("campaign", "round", *which)["assessment"]["verdict"] == "FAIL"
    assert lab.run("campaign", "round", *which, "--candidate", "newer")["assessment"]["verdict"] == "PASS"
    assert lab.run("campaign", "final", *which, "--reason", "done")["assessment"]["reason"] == "gain_established"
