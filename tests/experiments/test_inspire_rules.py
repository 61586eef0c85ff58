"""What is decided before the Inspire CLI is called, or after. A script stands in for it."""

import os
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apps.errors import Invalid
from apps.experiments.models import Resource
from apps.experiments.platforms import Observation
from apps.experiments.platforms.inspire import InspirePlatform, grammar, replies
from apps.experiments.platforms.inspire.cli import Cli
from tests import inspire
from tests.fake_agents import Outsider
from tests.inspire import BILLED, create

STAND_IN = """#!/bin/bash
[ "$1" = --version ] && exec echo "inspire, version 7.0.0"
case "$*" in
  *"notebook scp"*) exec cp -rL "${@: -2:1}" "${@: -1}" ;;
  *"notebook exec"*) until [ -e "$HOME/go" ]; do sleep 0.05; done; echo done ;;
  *) echo "$PWD $*"; env ;;
esac
"""


@pytest.fixture
def user(settings, tmp_path, monkeypatch):
    """The server's user, who is signed in."""
    (home := tmp_path / "user").joinpath(".inspire").mkdir(parents=True)
    (home / ".inspire/current").write_text("\ufefffirst\r\n")
    (program := home / "inspire").write_text(STAND_IN)
    program.chmod(0o755)
    settings.INSPIRE_BIN = str(program)
    monkeypatch.setenv("HOME", str(home))
    return home


def command(agent, *args):
    return agent("sii_command", platform="inspire", args=list(map(str, args)))


@pytest.mark.parametrize(
    ("args", "says"),
    [
        (["job", "create", "-n", "a"], "needs --workspace and --project"),
        (create("job", "job-123"), "takes 'job-123' for an id"),
        (create("job", "exp-123e4567-e89b-12d3-a456-426614174000"), "for an id"),
        (create("job", "a", "-pother"), f"Only the project '{BILLED}' may be billed"),
        (create("job", "a", "--project", f"{BILLED} "), "may be billed"),
        (create("job", "a", "--account=second"), "Only the active account, first"),
        (["--account", "second", *create("job", "a")], "Only the active account"),
        (create("job", "a", "--workspace=ALL"), "name one workspace"),
        (create("notebook", "a", "--post-start", "python a.py"), "defer until it is ready"),
        (create("notebook", "a", "--post-start-script=a.sh"), "defer until it is ready"),
        (create("notebook", "a", "--wait"), "Defer"),
        (["job", "batch", "jobs.json"], "Use sii_submit_batch"),
        (["job", "batch", "jobs.json", "--limit", "--dry-run"], "Use sii_submit_batch"),
        (["job", "batch", "/etc/passwd", "--dry-run"], "outside its file scope"),
        (["job", "logs", "a", "-f"], "Nothing may follow"),
        (["job", "list", "-aw"], "Nothing may follow"),
        (["job", "wait", "a"], "not among the allowed commands"),
        (["notebook", "start", "a"], "not among the allowed commands"),
        (["account", "api-key", "run", "k", "id"], "not among the allowed commands"),
        (["account", "use", "second"], "not among the allowed commands"),
        (["update"], "The groups are"),
        (["--env-file", ".env", "job", "list"], "the operator's"),
        (["notebook", "scp", "n", "../x", "/shared/x"], "has '..'"),
        (["notebook", "scp", "-rd", "n", "/shared/x", "/etc"], "outside its file scope"),
        (["notebook", "scp", "n", "x", "/shared/../etc"], "name a whole path in /shared"),
        (["notebook", "exec", "n", "--cwd=/root", "ls"], "name a whole path in /shared"),
        (["notebook", "exec", "n", "--download", "/etc", "ls"], "outside its file scope"),
        (["notebook", "connection", "refresh", "n", "--pubkey=/etc/passwd"], "outside its file scope"),
        (["ray", "metrics", "a", "--plot", "/etc/a.png"], "no terminal or screen"),
        (create("job", "20251226"), "for an id"),
        (["model", "delete", "m", "--project=other"], "may be billed"),
        (["notebook", "scp", "n", "x" * 300, "/shared/x"], "There is no x"),
    ],
)
@pytest.mark.long
def test_refusals_say_why_and_store_nothing(user, agent, api, args, says):
    api.patch("/api/platforms/inspire", {"settings": {"billingProject": BILLED, "sharedPaths": ["/shared"]}})
    assert says in command(agent, *args)["error"]
    assert not Resource.objects.exists()


def test_what_is_not_set_up_says_so(user, agent, settings, tmp_path):
    settings.INSPIRE_WORKSPACE_ROOT = str(tmp_path / "shared")
    assert command(agent, "help")["code"] == "outside_workspace_root"
    settings.INSPIRE_WORKSPACE_ROOT = str(tmp_path)
    (user / ".inspire/current").unlink()
    assert "The operator signs in" in command(agent, "help")["error"]
    settings.INSPIRE_BIN = ""
    assert command(agent, "help")["code"] == "platform_not_set_up"


def test_a_call_is_pinned_and_has_only_the_variables_that_staff_chose(user, agent, api, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://me:secret@127.0.0.1:1")
    line, *variables = command(agent, "--json", "project", "list", "--account", "first", "-n5")["output"].splitlines()
    assert line == f"{user} --no-env-file --json --account=first project list -n 5"
    assert {name.partition("=")[0] for name in variables} <= {
        *("HOME", "PATH", "LANG", "INSPIRE_SKIP_UPDATE_CHECK", "PWD", "SHLVL", "_", "USER", "LOGNAME"),
        *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PLAYWRIGHT_BROWSERS_PATH"),
    }
    api.patch("/api/platforms/inspire", {"settings": {"proxy": "inherit", "variables": ["INSPIRE_SHM_SIZE=32"]}})
    variables = command(agent, "project", "list")["output"].splitlines()
    assert {"INSPIRE_SHM_SIZE=32", "HTTPS_PROXY=http://***@127.0.0.1:1"} <= set(variables)


def test_transfers_carry_files_and_no_link(user, agent, fake_agents, tmp_path):
    (data := agent.directory / "data").mkdir()
    (data / "a b").write_text("a")
    (remote := tmp_path / "remote").mkdir()

    def scp(*args):
        return command(agent, "notebook", "scp", "-r", "n", *args)

    assert (scp("data", remote)["exit_code"], (remote / "data/a b").read_text()) == (0, "a")
    for source, target, arrives in (
        ("data", "back", "back/a b"),
        ("data/a b", "back", "back/a b"),
        ("data/a b", "c", "c"),
    ):
        assert (scp("-d", remote / source, target)["exit_code"], (agent.directory / arrives).read_text()) == (0, "a")
    assert (scp("data/.", remote)["exit_code"], (remote / "a b").read_text()) == (0, "a")
    assert (
        scp(Outsider(fake_agents).directory, remote)["code"]
        == scp(user / ".inspire", remote)["code"]
        == "path_not_allowed"
    )
    for alias in (os.symlink, os.link):
        alias(user / ".inspire/current", data / "key")
        assert "key is a link" in scp("data", remote)["output"]
        (data / "key").unlink()
    assert not (remote / "data/key").exists()
    (remote / "data/inner").mkdir(), (remote / "data/inner/planted").touch(), (data / "inner").symlink_to(user)
    assert (scp("-d", remote / "data", "./")["exit_code"], (user / "planted").exists()) == (1, False)


def test_a_long_command_goes_on_and_gives_an_id(user, agent, monkeypatch):
    monkeypatch.setattr("apps.experiments.platforms.inspire.InspirePlatform.timeout_seconds", 1)
    reply = command(agent, "notebook", "exec", "n", "--", "train", "--follow")
    (user / "go").touch()
    assert (reply["exit_code"], agent("command_status", command_id=reply["command_id"], wait_seconds=20)["output"]) == (
        None,
        "done\n",
    )


def test_a_name_is_of_the_project_that_has_it_now(user, agent, fake_agents, api):
    project = api.post("/api/projects", {"name": "Other"}).json()["id"]
    other = Outsider(fake_agents, session_id=api.post(f"/api/projects/{project}/sessions", {"title": "t"}).json()["id"])
    command(agent, *create("job", "base"))
    Resource.objects.update(status="submission_unknown")
    assert command(other, *create("job", "base", "--workspace=LAB"))["code"] == "name_taken"
    Resource.objects.update(status="failed")
    command(other, *create("job", "base"))
    Resource.objects.filter(project=project).update(status="running")
    assert command(agent, "job", "stop", "base", "--workspace=Lab")["code"] == "other_project"


def test_a_cancel_is_sent_again_if_the_list_lacked_the_job(user, agent, fake_agents, monkeypatch):
    listed, call = {}, mock.Mock(return_value=replies.Reply(0, "", ""))
    monkeypatch.setattr(Cli, "named", lambda *_: listed)
    monkeypatch.setattr(Cli, "call", call)
    monkeypatch.setattr(InspirePlatform, "create", lambda *_: Observation(status="queued", answer=""))
    agent("sii_cancel_experiment", experiment_id=command(agent, *create("job", "a"))["experiment"]["id"])
    fake_agents.poll()
    listed["a"] = [replies.Row("a", "RUNNING", "", "")]
    fake_agents.poll()
    assert [sent.args[:2] for sent in call.call_args_list] == [("job", "stop")]


def test_replies_need_json_facts_wherever_they_stand():
    reply = replies.Reply(0, 'Creating {it}...\n{\n  "success": true,\n  "data": {"items": [{"name": "a"}]}\n}\n', "")
    assert [(row.name, row.state) for row in replies.rows(reply.data)] == [("a", "UNKNOWN")]
    assert (replies.Reply(0, "Created.", "").data, replies.rows({"name": "a"})) == (None, None)


@pytest.mark.parametrize(
    ("kind", "states", "status"),
    [
        ("job", ["SUCCEEDED", "RUNNING"], "running"),
        ("job", ["SUCCEEDED", "CANCELLED"], "succeeded"),
        ("job", ["SUCCEEDED", "FAILED"], "failed"),
        ("notebook", ["STOPPING"], "queued"),
        ("notebook", ["SUCCEEDED"], "unknown"),
        ("ray", ["ERROR"], "failed"),
    ],
)
def test_states(kind, states, status):
    assert replies.observe(kind, [replies.Row("a", state, "", "") for state in states], "queued").status == status


WORDS = ["-n", "a", "--name=b", "-pc", "--", "--dry-run", "-yq1", "--env", "--account", "--help", "-", *inspire.OPTIONS]


@given(st.sampled_from(sorted(grammar.COMMANDS)), st.lists(st.sampled_from(WORDS)))
def test_our_spelling_of_a_command_means_the_same(path, words):
    try:
        read = grammar.read([*path, *words])
    except Invalid:
        return
    assert (again := grammar.read(read.spelt())).line == read.line
    assert (again.path, again.accounts) == (path, frozenset())
