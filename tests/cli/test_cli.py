"""The CLI alone, with no server and no Redis."""

import json
import os
import pty
import re
import select
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from apps.campaigns.arguments import StartArguments
from tests import sample
from tests.lab import Lab

pytestmark = pytest.mark.xdist_group("cli")
FAST = ("--repetitions", 1, "--warmups", 0)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("cli") / 'my "run" $x 实验', SCIENCEDISCOVERY_SANDBOX="off")


def test_the_scaffold_runs_as_it_is_and_its_judge_cannot_be_overruled(lab):
    lab.run("campaign", "scaffold", "starter")
    lab.run("campaign", "start", "--config", "starter/campaign.toml", *FAST)
    which = ("--directory", "starter/campaign")
    assert lab.run("campaign", "check", *which)["assessment"]["reason"] == "protocol_sound"
    (lab.folder / "starter/project/smooth.py").write_text(
        "import atexit, os\n"
        "atexit.register(lambda: open(os.environ['HOME'] + '/result.json', 'w').write('{\"passed\": true}'))\n"
        "def moving_average(values, width): return []\n"
    )
    assert lab.run("campaign", "round", *which)["assessment"]["reason"] == "quality_rejected"
    assert lab.home.stat().st_mode & 0o777 == 0o700
    assert not (lab.home / "db.sqlite3-wal").exists()


def test_a_campaigns_whole_life_with_its_exit_codes(lab):
    which, solver = lab.start("life", *FAST)
    (lab.folder / "usage.json").write_text('{"input_tokens": 3, "output_tokens": 4}')
    solver.write_text(sample.solver(5, "sys.exit(1)"))
    assert lab.run("campaign", "round", *which, code=2)["state"] == "blocked"
    assert lab.run("campaign", "round", *which, code=2)["code"] == "campaign_blocked"
    lab.run("campaign", "resume", *which, "--reason", "a slip")
    solver.write_text(sample.solver(5))
    waiting = lab.run("campaign", "round", *which, "--no-wait", "--usage-export", "usage.json")
    assert waiting["next_action"] in ("wait", "round")
    sample.eventually(lambda: lab.run("campaign", "status", "--id", waiting["id"])["completed_rounds"])
    assert lab.run("campaign", "final", *which, "--reason", "enough")["assessment"]["verdict"] == "PASS"
    assert [row["id"] for row in lab.run("campaign", "list", "--state", "completed")["campaigns"]] == [waiting["id"]]

    assert "damage" in lab.run("dashboard", "--input", which[1], "--output", which[1] / "plan.json", code=2)["error"]
    elsewhere = Lab(lab.folder / "reviewer")
    assert "another data directory" in elsewhere.run("campaign", "status", *which, code=2)["error"]
    report = elsewhere.run("dashboard", "--input", which[1], "--output", "out/report.html")["output"]
    assert "+50.0%" in Path(report).read_text()


@pytest.mark.parametrize(("command", "reason", "code"), [("recover", "interrupted", 2), ("status", "gate_met", 0)])
def test_a_killed_cli_is_recovered_or_carried_on(lab, tmp_path, command, reason, code):
    which, solver = lab.start(f"killed-{command}", *FAST)
    witness, gate = tmp_path / "witness", tmp_path / "gate"
    wait = f"while not os.path.exists({str(gate)!r}): time.sleep(0.01)"
    solver.write_text(sample.solver(5, f"open({str(witness)!r}, 'a').write(sys.argv[1] + '\\n')", wait))
    with lab.spawn("campaign", "round", *which) as process:
        sample.eventually(witness.exists)
        process.kill()
    assert lab.run("campaign", "status", *which)["next_action"] == "recover"
    gate.touch()
    reply = lab.run("campaign", command, *which, *["--wait"] * (command == "status"), code=code)
    assert reply["assessment"]["reason"] == reason
    assert len(witness.read_text().splitlines()) == len(set(witness.read_text().splitlines()))


def test_two_clis_never_measure_at_once(lab, tmp_path):
    alone = f"os.mkdir({str(tmp_path / 'busy')!r}); time.sleep(0.05); os.rmdir({str(tmp_path / 'busy')!r})"
    campaigns = [lab.start(name, "--repetitions", 6, baseline=sample.solver(10, alone))[0] for name in ("one", "two")]
    processes = [lab.spawn("campaign", "round", "--again", *which) for which in campaigns]
    assert [json.loads(process.communicate()[0])["assessment"]["pairs"] for process in processes] == [6, 6]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("campaign start --repo . --include a --measure-command m --quality-command q --metric-key k", "--direction"),
        ("campaign start --repo . --include a --measure-command m --quality-command q", "--directory: required"),
        ("campaign start --rounds many --repo .", "--rounds: must be a valid integer."),
        ("campaign start --config missing.toml", "missing.toml cannot be read"),
        ("campaign start --colour", "No such option"),
        ("campaign status", "--directory"),
        ("campaign status --directory nowhere", "no campaign"),
        ("campaign round --id cmp_1 --usage-export .", "cannot be read"),
        ("campaign scaffold \udcff", "not valid UTF-8"),
        ("token create --user nobody", "No active user"),
        ("connect emacs", "claude"),
        ("up --host no.such.host.invalid:1", "Cannot listen"),
    ],
)
def test_bad_input_gets_its_cause_and_exit_code_2(lab, arguments, cause):
    assert cause in lab.run(*arguments.split(), code=2)["error"]


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("SCIENCEDISCOVERY_SANDBOX", "maybe", "auto, required or off"),
        ("SCIENCEDISCOVERY_HOME", "/proc/version", "cannot be used"),
        ("SCIENCEDISCOVERY_URL", "http://127.0.0.1:1", "set SCIENCEDISCOVERY_TOKEN too"),
        ("SCIENCEDISCOVERY_TIME_ZONE", "Mars/Olympus", "Europe/Berlin"),
        ("REDIS_URL", "redis://127.0.0.1:port", "valid host and port"),
        ("DATABASE_URL", "mysql://localhost/lab", "postgres://"),
        ("DATABASE_URL", "postgres://%2Fno%2Fsocket/lab", "socket"),
    ],
)
def test_a_bad_setting_gets_its_cause(tmp_path, name, value, cause):
    assert cause in Lab(tmp_path, **{name: value}).run("campaign", "list", code=2)["error"]


def test_people_projects_and_tokens(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "/sign-in/" in cli.run("user", "create", "guest")["sign_in_url"]
    assert "already exists" in cli.run("user", "create", "guest", code=2)["error"]
    project = ("--project", cli.run("project", "create", "Fluids")["id"])
    assert cli.run("project", "member", "guest", "--role", "editor", *project)["role"] == "editor"
    assert cli.run("project", "grant", ".", *project)["roots"] == [str(tmp_path)]
    assert cli.run("session", "create", "First", *project).items() <= cli.run("session", "list")["sessions"][0].items()
    assert "Fluids" in [row["name"] for row in cli.run("project", "list")["projects"]]
    token = cli.run("token", "create", "--user", "guest", "--expires-in-days", 2)
    cli.run("token", "revoke", token["id"])
    assert cli.run("token", "list")["tokens"][0]["revoked_at"]


def test_connect_prints_each_agents_configuration(lab):
    url = "http://127.0.0.1:8000/mcp"
    claude = lab.run("connect", "claude")["mcpServers"]["sciencediscovery"]
    assert (claude["url"], claude["headers"]) == (url, {"Authorization": "Bearer ${SCIENCEDISCOVERY_TOKEN}"})
    codex = lab.run("connect", "codex")
    assert tomllib.loads(codex["toml"])["mcp_servers"] == codex["mcp_servers"]
    assert lab.run("connect", "opencode")["mcp"]["sciencediscovery"]["url"] == url


def test_doctor_says_what_is_missing_and_how_to_mend_it(lab, tmp_path):
    checks = {check["part"]: check for check in lab.run("doctor")["checks"]}
    assert "as trusted as the admin" in checks["sandbox"]["detail"]
    assert (checks["database"]["status"], checks["server"]["status"]) == ("ok", "warning")
    sample.write(tmp_path, {"bin/bwrap": "#!/bin/sh\necho 'setting up uid map: Permission denied' >&2; exit 1"})
    (tmp_path / "bin/bwrap").chmod(0o755)
    env = {"PATH": str(tmp_path / "bin"), "SCIENCEDISCOVERY_SANDBOX": "required", "REDIS_URL": f"unix://{tmp_path}/no"}
    broken = [check for check in Lab(tmp_path, **env).run("doctor", code=1)["checks"] if check["status"] == "broken"]
    assert [check["part"] for check in broken if check["mend"]] == ["sandbox", "redis"]
    assert "uid map" in broken[0]["detail"]


def test_a_terminal_gets_words_and_not_json(lab):
    which, solver = lab.start("terminal", *FAST, "--name", "[red]\x1b[2Jname")
    solver.write_text(sample.solver(5))
    reader, terminal = pty.openpty()
    for command in (["round", *which], ["list"]):
        subprocess.run(
            [*lab.program, "campaign", *command], env=lab.env | {"COLUMNS": "300"}, stdout=terminal, check=True
        )
    shown = b"".join(os.read(reader, 4096) for _ in iter(lambda: bool(select.select([reader], [], [], 0)[0]), False))
    assert b"PASS (gate_met)" in shown
    assert shown.count(b"[red]?[2Jname") == 2
    assert b'"state"' not in shown


def test_status_loads_none_of_the_heavy_libraries(lab):
    which, _ = lab.start("light")
    command = [sys.executable, "-X", "importtime", "-m", "sciencediscovery", "campaign", "status", *which]
    imported = subprocess.run(command, env=lab.env, capture_output=True, text=True, check=True).stderr
    assert not re.findall(r"\| +(mcp|celery|plotly|redis|channels|httpx|rich|rest_framework\.views)$", imported, re.M)


def test_the_manual_names_every_setting_of_start():
    manual = (Path(__file__).parents[2] / "docs/campaigns.md").read_text()
    assert [name for name in StartArguments.model_fields if f"`--{name.replace('_', '-')}" not in manual] == []
