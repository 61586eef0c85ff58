"""Profiles, Tasks and experiments at the console, with no server up."""

import json
import sys

from apps.agents.models import Harness
from tests.lab import Lab


def test_an_experiment_is_submitted_waited_for_and_read(tmp_path):
    lab = Lab(tmp_path, SCIENCEDISCOVERY_SANDBOX="off").migrated()
    (work := tmp_path / "work").mkdir()
    script = "echo $0; until [ -e go ]; do sleep 0.1; done; exit 7"
    flags = ("--directory", work, "--group=g", "--param", "lr=0.1", "--request-id=r")
    experiment = lab.run("experiment", "submit", *flags, "--", "sh", "-c", script, "--json")["experiment"]
    assert experiment["params"] == {"lr": 0.1}
    assert lab.run("wait", experiment["id"], "--timeout=0", code=1)["pending"] == [experiment["id"]]
    with lab.spawn("wait", experiment["id"]) as waiting:
        (work / "go").touch()
        (result,) = json.load(waiting.stdout)["results"]
    assert (result["status"], result["facts"]["exit_code"], result["facts"]["log_tail"]) == ("failed", 7, "--json\n")
    assert lab.run("experiment", "list", "--status=failed")["count"] == 1
    assert lab.run("experiment", "cancel", experiment["id"], code=2)["code"] == "experiment_ended"
    assert lab.run("wait", "exp_none", code=2)["code"] == "result_not_found"


def test_a_harness_a_profile_and_a_task(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path), monkeypatch.setenv("SOME_KEY", "hush")
    assert cli.run("harness", "set", "codex", "--program=/no/such", code=2)["code"] == "program_not_found"
    harness = cli.run("harness", "set", "codex", "--program", sys.executable, "--env=SOME_KEY")
    assert (harness["environment"], "hush" in str(Harness.objects.values())) == (["SOME_KEY"], False)

    cli.run("profile", "set", "a", "--harness=codex", "--experiment-mcp")
    (tmp_path / "agents.json").write_text(
        json.dumps(cli.run("profile", "export"), indent=1), "utf-8-sig", newline="\r\n"
    )
    assert cli.run("profile", "import", "agents.json")["agents"][0]["experiment_mcp"] is True

    (tmp_path / "prompt.txt").write_bytes(b"\xef\xbb\xbfOne.\r\nTwo.")
    task = cli.run("task", "create", "--agent=a", "--prompt-file=prompt.txt")
    assert (task["prompt"], task["title"]) == ("One.\nTwo.", "One. Two.")
    assert cli.run("task", "cancel", task["id"])["state"] == "cancelled"
    assert cli.run("task", "resume", task["id"], code=2)["code"] == "task_ended"
