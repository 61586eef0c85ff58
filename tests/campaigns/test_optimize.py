"""From a repository to a branch: `optimize`, `profile`, `export`, and `run` with refs."""

import shutil
import subprocess

import pytest
from django.test import Client

from apps.campaigns.arguments import OptimizeArguments
from apps.campaigns.attempts import optimize
from apps.campaigns.attempts.waiting import see_through
from apps.campaigns.models import Campaign
from apps.campaigns.rules import fixed_files
from apps.campaigns.storage.verify import verify
from apps.projects import organise
from apps.projects.storage import snapshot_rules
from tests import sample
from tests.programs import need
from tests.repository import Repository

FILES = {
    "cost.sh": "COST=10 ANSWER=right\n",
    "tests/check.sh": '. ./cost.sh; test "$ANSWER" = right\n',
    "timing.sh": '. ./cost.sh; echo "{\\"cost\\": $COST}" > "$1"\n',
    ".gitignore": ".env\n",
    ".env": "KEY=made-up\n",
}
BENCH_C = r"""#include <stdio.h>
extern int cost;
int main(int count, char **words) { return fprintf(fopen(words[1], "w"), "{\"cost\": %d}", cost) < 0; }
"""
METRIC = {"metric_key": "cost", "direction": "minimize", "repetitions": 1, "warmups": 0}
COMMANDS = {"test": "sh tests/check.sh", "bench": "sh timing.sh {result}"}
FLAGS = [word for name, value in (COMMANDS | METRIC).items() for word in (f"--{name.replace('_', '-')}", value)]


@pytest.fixture
def project(git, tmp_path, monkeypatch):
    (repository := Repository(tmp_path / "widgets")).commit(FILES)
    monkeypatch.chdir(repository.path)
    return repository


def edit(folder, cost, answer="right"):
    sample.write(folder, {"cost.sh": f"COST={cost} ANSWER={answer}\n"})


def prove(cli, folder):
    cli.run("optimize", *FLAGS)
    edit(folder, 4)
    cli.run("campaign", "round", "--hypothesis", "Ask @everyone about *stars* | ![x](y)")
    return cli.run("campaign", "final", "--reason", "done")


@pytest.mark.parametrize("where", ["console", "laptop"])
def test_one_command_starts_it_and_the_proved_code_reaches_a_branch(cli, console, project, monkeypatch, where):
    (project.path / "link").symlink_to("cost.sh")
    head = project.commit()
    if where == "laptop":
        cli.on_laptop(console.user)
        monkeypatch.setattr("apps.campaigns.status.wait_briefly", drive)
    started = cli.run("optimize", *FLAGS)
    assert (started["assessment"]["reason"], started["fixed"]) == ("protocol_sound", ["tests", "timing.sh"])
    assert (started["commit"], started["dirty"], started["next_action"]) == (head, False, "round")
    assert project("status", "--porcelain") == ""

    monkeypatch.chdir(project.path / "tests")
    edit(project.path, 1, "wrong"), sample.write(project.path, {"tests/check.sh": ". ./cost.sh"})
    cheat = cli.run("campaign", "round")["assessment"]
    assert (cheat["reason"], "tests/check.sh" in cheat["warnings"][0]) == ("quality_rejected", True)
    project("checkout", "--quiet", "--", "."), project("switch", "--quiet", "--create", "idea")
    edit(project.path, 4), project.commit(), project("switch", "--quiet", "main")
    assert cli.run("campaign", "round", "--ref", "idea", "--hypothesis", "Do less")["best"]["round"] == 2
    digest = cli.run("campaign", "final", "--reason", "done")["root_digest"]

    edit(project.path, 7), project("add", "--all")
    before = (project.path / ".git/index").read_bytes(), project("diff", "HEAD")
    made = cli.run("campaign", "export", "--branch", "faster")
    assert ((project.path / ".git/index").read_bytes(), project("diff", "HEAD")) == before
    assert (made["proved"], made["warnings"]) == (
        True,
        ["The work tree is not what was proved. It differs in cost.sh."],
    )
    assert project("rev-parse", "faster^", "faster").split() == [head, made["commit"]]
    assert project("diff", "faster", "idea") == ""
    message = project("log", "-1", "--format=%B", "faster")
    assert [part for part in ("PASS (gate_met)", "Round 2: Do less", digest) if part not in message] == []
    assert cli.run("campaign", "export", "--branch", "faster")["commit"] == made["commit"]
    assert cli.run("campaign", "export", "--branch", "idea", code=2)["code"] == "branch_exists"
    assert cli.run("campaign", "export", "--branch", "a..b", code=2)["code"] == "invalid_branch"

    other = cli.run("campaign", "export", "--branch", "other", "--round", 1)
    assert (other["proved"], project("log", "-1", "--format=%s", "other")) == (False, "Unproved: round 1 of widgets\n")
    assert "made-up" not in project("log", "--all", "--patch")


def drive(campaign, seconds, attempt=None):
    """In place of the server's workers."""
    for pending in campaign.pending():
        see_through(pending)


def test_in_a_subfolder_the_patch_and_the_branch_hold_the_proved_code(cli, git, tmp_path, monkeypatch):
    top = Repository(tmp_path / "mono", {f"tools/app/{name}": text for name, text in FILES.items()})
    top.commit({"other.txt": "", ".gitattributes": "*.bat eol=crlf\n"})
    monkeypatch.chdir(folder := top.path / "tools/app")
    sample.write(folder, {"helper.sh": "# not committed yet\n"})
    cli.run("optimize", *FLAGS)
    edit(folder, 4), (folder / "run.bat").write_bytes(b"a\r\n")
    cli.run("campaign", "round"), cli.run("campaign", "final", "--reason", "done")
    patch = cli.text("campaign", "export", "--patch")
    made = cli.run("campaign", "export", "--branch", "faster")
    assert made["warnings"] == ["The baseline had uncommitted changes, which are a commit of their own: helper.sh."]
    assert top("diff", "--name-only", "main", "faster^") == "tools/app/helper.sh\n"
    assert top("show", "faster:tools/app/run.bat") == "a\n"
    for place in ("tools/app", "."):
        top("checkout", "--quiet", "--", "."), (folder / "run.bat").unlink()
        top("apply", given=patch.encode(), cwd=place)
        assert "COST=4" in (folder / "cost.sh").read_text()


def test_the_text_for_a_pull_request_keeps_a_hypothesis_as_text_and_names_no_path(cli, project, tmp_path):
    prove(cli, project.path)
    text = cli.text("campaign", "export", "--markdown")
    assert text.startswith("## Improve cost of widgets by 60.0%\n")
    assert "Ask @\u2060everyone about \\*stars\\* \\| \\!\\[x\\](y)" in text
    assert ("| cost | 10 | 4 | -60.0% |" in text, str(tmp_path) in text) == (True, False)


def test_two_refs_give_an_exit_code_and_the_same_text(cli, project):
    def compare(cost, *more, answer="right", code):
        edit(project.path, cost, answer), project.commit({"timing.sh": 'echo "{\\"cost\\": 1}" > "$1"'})
        return cli.text("run", "--baseline-ref", "main", "--candidate-ref", "HEAD", *FLAGS, *more, code=code)

    project("switch", "--quiet", "--create", "change")
    assert compare(5, "--markdown", code=0).startswith("## HEAD against main: PASS\n")
    assert "gain_not_established" in compare(10, code=1)
    assert "gain_not_established" in compare(10, "--fail-on", "regression", code=0)
    assert '"score": 20' in compare(20, "--fail-on", "regression", code=1)
    assert "quality_rejected" in compare(5, "--fail-on", "regression", answer="wrong", code=1)
    assert "no commit named nope" in cli.text("run", "--baseline-ref", "nope", *FLAGS, code=2)
    assert all(verify(run.path).verified for run in Campaign.objects.all())


def test_a_check_that_does_not_pass_exits_with_2_and_says_to_start_again(cli, project):
    reply = cli.run("optimize", *FLAGS, "--test", "true", code=2)
    assert (reply["assessment"]["reason"], reply["next_action"]) == ("candidate_not_run", "start_new")
    assert cli.run("optimize", *FLAGS, "--agent", "nobody", code=2)["code"] == "agent_not_found"
    assert Campaign.objects.count() == 1


def test_a_tree_that_was_built_in_is_built_afresh_by_a_chain_of_commands(cli, project):
    need("cc"), need("make")
    sources = {"cost.c": "int cost = 10;", "bench.c": BENCH_C, "Makefile": "bench: bench.o cost.o\n"}
    project.commit(sources), subprocess.run(["make", "--quiet"], check=True)
    commands = ("--build", "make && cp bench 'a; b'", "--test", "cd . && './a; b' /dev/null")
    started = cli.run("optimize", *FLAGS, *commands, "--bench", "./bench {result}")
    assert (started["assessment"]["reason"], started["dirty"]) == ("protocol_sound", False)
    (project.path / "cost.c").write_text("int cost = 4;")
    verdict = cli.run("campaign", "round")["assessment"]
    assert (verdict["score"], "fixed files" in str(verdict["warnings"])) == (4, False)
    assert "cost.o" not in cli.text("campaign", "export", "--patch")
    assert "holds &&" in cli.run("optimize", *FLAGS, "--bench", "true && true", code=2)["error"]


def test_an_ignored_extension_module_needs_a_build_or_a_word(cli, project):
    module = "_speedups.cpython-311-x86_64-linux-gnu.so"
    project.commit({".gitignore": "*.so\n"}), sample.write(project.path, {module: ""})
    assert cli.run("optimize", *FLAGS, code=2)["code"] == "build_required"
    assert cli.run("optimize", *FLAGS, "--exclude", module)["next_action"] == "round"


def test_a_command_outside_any_repo_asks_for_the_campaign(cli, project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "--directory or --id" in cli.run("campaign", "status", code=2)["error"]


@pytest.mark.parametrize(
    ("words", "free"),
    [
        ("pytest -q python perf/run.py", "pkg/core.py main.py Makefile setup.py"),
        ("make test python main.py", "pkg/core.py perf/run.py setup.py"),
        ("pytest python -m pkg python setup.py build_ext", "pkg/core.py main.py perf/run.py Makefile"),
    ],
)
def test_the_usual_tests_benchmarks_and_settings_are_found(words, free):
    files = [
        "pkg/core.py",
        "main.py",
        "perf/run.py",
        "Makefile",
        "setup.py",
        "pkg/tests/a.py",
        "test_b.py",
        "c_test.go",
        "pyproject.toml",
    ]
    is_fixed = snapshot_rules.matcher(fixed_files.usual(files, words.split()))
    assert [path for path in [*files, "pkg/conftest.py", "pytest.ini"] if not is_fixed(path)] == free.split()


def test_a_script_that_is_all_the_code_stays_free():
    assert not snapshot_rules.matcher(fixed_files.usual(["solve.py", "test_it.py"], ["python", "solve.py"]))("solve.py")


def test_an_editors_git_runs_in_the_sandbox_from_the_form_to_the_branch(sandboxed, console, git, person, tmp_path):
    """The repository's own configuration names programs, which must not run as the server."""
    editor, marker = person("eve"), tmp_path / "escaped"
    session = organise.default_session(editor)
    (repository := Repository(session.workspace / "project")).commit(FILES | {".gitattributes": "*.sh filter=own\n"})
    for setting in ("filter.own.clean", "filter.own.smudge", "core.fsmonitor"):
        repository("config", setting, f"touch {marker}; cat")
    edit(repository.path, 10), (browser := Client()).force_login(editor.user)
    form = browser.post(f"/sessions/{session.id}/optimize", {"repo": "missing", **COMMANDS})
    assert (form.status_code, "sh tests/check.sh" in form.text) == (400, True)
    assert browser.post(f"/sessions/{session.id}/optimize", {"repo": "project", **COMMANDS}).status_code == 302

    campaign = optimize.start_and_check(editor, OptimizeArguments(repo="project", **COMMANDS, **METRIC)).campaign
    edit(repository.path, 4)
    for action, sent in [("rounds", {}), ("rounds", {"ref": "main", "again": "true"}), ("final", {"reason": "done"})]:
        drive(campaign, 0)
        browser.post(f"/campaigns/{campaign.id}/{action}", sent)
    drive(campaign, 0)
    page = browser.post(f"/campaigns/{campaign.id}/branch", {"branch": "faster"}, follow=True).text
    assert ("The branch faster is at" in page, campaign.rounds().count(), marker.exists()) == (True, 2, False)
    assert "COST=4" in repository("cat-file", "blob", "faster:cost.sh")


def test_a_pointer_to_another_repository_gives_an_editor_none_of_it(sandboxed, project, person, api_of):
    session = organise.default_session(editor := person("eve"))
    sample.write(session.workspace, {"mine/.git": f"gitdir: {project.path}/.git\n", "mine/a": ""})
    reply = api_of(editor).post("/api/runs", {"cwd": "mine", "baselineRef": "main", "bench": "cat cost.sh"}).json()
    assert reply["code"] == "not_a_checkout"


def test_an_agent_starts_with_one_tool_call_and_gets_no_branch_where_it_may_not_write(agent, cli, project, console):
    organise.grant_root(console, agent.fake_agents.project, str(project.path), read_only=True)
    reply = agent("optimize", repo=str(project.path), wait_seconds=0, request_id="r", **COMMANDS, **METRIC)
    assert (reply["fixed"], reply["pending"]["kind"]) == (["tests", "timing.sh"], "check")
    again = agent("optimize", repo=str(project.path), wait_seconds=0, request_id="r", **COMMANDS, **METRIC)
    assert again["attempt_id"] == reply["attempt_id"]
    edit(project.path, 4), cli.run("campaign", "round")
    assert agent("campaign_branch", campaign_id=reply["id"], branch="b")["code"] == "path_not_allowed"


HOT_C = "__attribute__((noinline)) void hot(void) {\n  for (volatile long n = 0; n < 400000000; n++);\n}\n"


def test_a_profile_names_the_hot_python_function_and_line_and_uses_no_round(sandboxed, campaign_driver, cli):
    campaign_driver.start().edit(5, measuring="for n in range(15_000_000): pass").round()
    reply = cli.run("campaign", "profile", "--id", campaign_driver.id, "--round", 1)
    function, line = reply["profile"]["functions"][0], reply["profile"]["lines"][0]
    assert (function["function"], line["file"], line["line"]) == ("measuring", "solver.py", 4)
    assert (reply["completed_rounds"], reply["profile"]["profiler"], function["self_pct"] > 50) == (1, "py-spy", True)
    assert verify(campaign_driver.directory).verified
    (browser := Client()).force_login(campaign_driver.caller.user)
    page = browser.get(f"/campaigns/{campaign_driver.id}").text
    assert ('"type": "icicle"' in page, "_find_and_load" in page) == (True, False)


def test_a_native_workload_is_profiled_by_perf_or_says_why_not(sandboxed, campaign_driver, cli):
    """Whether perf may count anything depends on the machine's kernel, so it is tried first."""
    sample.write(campaign_driver.repo, {"a.c": HOT_C + "int main(void) { hot(); }\n"})
    commands = {"build_command": f"{need('cc')} -g -O1 a.c", "measure_command": "./a.out", "quality_command": "true"}
    campaign_driver.start(include=["."], metric_key=None, protocol=None, **commands)
    reply = cli.run("campaign", "profile", "--id", campaign_driver.id)
    trial = ["perf", "record", "-e", "cpu-clock:u", "-o", campaign_driver.folder / "trial", "true"]
    if shutil.which("perf") and subprocess.run(trial, capture_output=True).returncode == 0:
        assert reply["profile"], reply["assessment"]
        function, line = reply["profile"]["functions"][0], reply["profile"]["lines"][0]
        assert (function["function"], line["file"], line["line"]) == ("hot", "a.c", 2)
    else:
        assert (reply["assessment"]["reason"], "perf" in reply["assessment"]["message"]) == ("profiler_failed", True)
    assert reply["state"] == "active"
