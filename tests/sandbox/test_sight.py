"""A job sees what it was given, and nothing else."""

import contextlib
import os
import shlex
import sys
import tempfile
from pathlib import Path

import pytest

from apps.accounts.users import Caller
from apps.agents.arguments import HarnessArguments, StartArguments
from apps.agents.lifecycle import create
from apps.agents.models import Task
from apps.agents.setup import harness_access, profiles
from apps.errors import Refusal
from apps.experiments.arguments import ByHand
from apps.experiments.lifecycle import by_hand
from apps.projects import selection
from apps.projects.models import PrivatePath
from apps.projects.storage import private_paths, workspace
from apps.runners.arguments import SharingChanges
from apps.runners.machines import sharing
from apps.runners.models import Execution
from apps.runners.running import executions, logs
from sciencediscovery.upkeep import backup
from tests import sample
from tests.campaign_driver import CampaignDriver, outcome
from tests.methods.cast import Cast, example
from tests.methods.test_internagent import attempt, prepared

IN_A_HOME = (
    *(".env", ".bash_history", ".kaggle/kaggle.json", ".s3cfg", ".claude/projects/chat.jsonl", ".ssh/id_ed25519"),
    *(".cargo/credentials.toml", ".local/share/keyrings/login", "checkout/.env", "notes.txt"),
)


def plant(*paths):
    for path in paths:
        sample.write(path.parent, {path.name: "MARKED\n"})
    return list(paths)


def pry(paths):
    """A script that names each of the files that it can read."""
    look = 'head -c1 "$f" 2>/dev/null | grep -q . && echo "SAW $f"'
    return f"for f in {shlex.join(map(str, paths))}; do {look}; done; echo RAN"


def seen(output):
    assert "RAN" in output, output
    return {Path(line[4:]) for line in output.splitlines() if line.startswith("SAW ")}


def submit(caller, session, *args, **more):
    """What an experiment prints."""
    given = ByHand.parse({"session": session.id, "args": args, "request_id": os.urandom(8).hex(), **more})
    job = Execution.objects.get(pk=by_hand.submit_by_hand(caller, given).resource_id)
    sample.eventually(lambda: executions.collect(job) or job.state not in Execution.LIVE)
    return logs.tail(job, 8000)


@pytest.fixture
def elsewhere():
    """New folders in the places where labs keep things."""
    with contextlib.ExitStack() as made:
        places = [place for place in ("/srv", "/opt", "/var/tmp", "/mnt") if os.access(place, os.W_OK)]
        folders = [Path(made.enter_context(tempfile.TemporaryDirectory(dir=place))) for place in places]
        for folder in folders:
            folder.chmod(0o755)
        yield folders


@pytest.mark.parametrize("runner", ["local", "box"])
def test_no_kind_of_work_finds_anything_of_another_projects(
    sandboxed, team, team_of, fake_agents, elsewhere, account_home, settings, monkeypatch, request, runner
):
    monkeypatch.setenv("PATH", f"{account_home}/.cargo/bin:{account_home}/.local/bin:{os.environ['PATH']}")
    marked = plant(*(account_home / name for name in IN_A_HOME), *(folder / "file" for folder in elsewhere))
    plant(account_home / ".cargo/bin/cargo", account_home / ".local/bin/tool", account_home / ".local/lib/libtool.so")

    # The other Project's things lie in a folder that is later shown to every Project.
    other, wide = team_of("bob"), elsewhere[-1] / "wide"
    theirs = CampaignDriver(other.grant(wide / "theirs"), fake_agents.caller)
    marked += [theirs.repo / "solver.py", *plant(other.session.workspace / "results.csv", wide / "holdout/case")]
    where = {"session": other.session.id, "directory": str(wide / "campaign"), "holdout": str(wide / "holdout")}
    theirs.start(**where, **sample.AS_A_TIME).edit(5).round()
    assert theirs.final().state == "completed"
    private_paths.add_output(wide / "export.patch", other.project.id)
    monkeypatch.setattr(backup.dumps, "dump", Path.touch)  # the tests' database is in memory
    backup.backup(wide / "backup.tar.gz")
    (wide / "backup.tar.gz").chmod(0o644)
    marked += [
        wide / "campaign/plan.json",
        wide / "backup.tar.gz",
        *plant(wide / "export.patch", settings.HOME / "key"),
    ]
    if runner == "box":
        box, machine = request.getfixturevalue("box"), request.getfixturevalue("machine")
        machine.write("ada", dict.fromkeys(IN_A_HOME, "MARKED\n"))
        marked += [machine.home() / name for name in IN_A_HOME]
        for project in (team.project, other.project):
            selection.select(fake_agents.caller, project, [box.id])
        marked += [Path(other.shell("echo MARKED > out; realpath out", runner="box").strip())]
    sharing.change(
        fake_agents.caller, "local" if runner == "local" else box.id, SharingChanges(read_only_folders=[str(wide)])
    )
    [open_to_all] = plant(wide / "dataset.csv")
    script = pry([*marked, open_to_all])

    assert seen(team.shell(script, runner=runner)) == {open_to_all}
    assert seen(submit(team.editor, team.session, "sh", "-c", script, runner=runner)) == {open_to_all}

    python = {"python": None} if runner == "box" else {}
    ours = CampaignDriver(team.session.workspace / "bench", team.editor)
    ours.start(session=team.session.id, runner=runner, **python).edit(5, measuring=f"os.system({script!r})")
    steps = [step for step in ours.steps(ours.round()) if step.stdout_id]
    assert [seen(logs.stored(step.stdout_id)) for step in steps] == [{open_to_all}]

    config = example("internagent-1-5", team.session.workspace / "scope")
    config.write_text(f'{config.read_text()}\n[jobs]\nrunner = "{runner}"\n')
    cast = Cast.create(team.editor, "internagent-1-5", config, session=team.session.id)
    attempt(cast.optimizer_a, prepared(cast), f"import os\nos.system({script!r})\nfit = lambda xs, ys: lambda x: 0")
    printed = [logs.tail(job, 8000) for job in Execution.objects.filter(subject=cast.scope.id)]
    assert [seen(log) for log in printed if "RAN" in log] == [{open_to_all}]

    if runner == "local":
        profiles.set_harness(fake_agents.caller, HarnessArguments(name="claude", command=["/bin/sh"]))
        harness_access.allow(fake_agents.caller, "claude", [team.project.id])
        fake_agents.profile("worker", team.project, file_scope="yolo")
        task = fake_agents.task(team.session)
        report = Path(task.directory, "report")

        def act(agent):
            process = agent.launch.spawn(["-c", f"({script}) > draft; mv draft report"], {})
            sample.eventually(report.exists)
            process.close(5)

        fake_agents.turn(task, act)
        assert seen(report.read_text()) == {open_to_all}

    settings.SANDBOX = "off"
    assert seen(team.shell(script, runner=runner)) >= {path for path in marked if path.is_relative_to(elsewhere[-1])}


def test_a_folder_that_is_granted_to_another_project_while_a_job_runs_stays_unseen(sandboxed, team, team_of, tmp_path):
    gate, late, other = team.session.workspace / "go", tmp_path / "late" / "file", team_of("bob")
    wide = team.grant(tmp_path / "wide", read_only=True)
    running = team.post(f"until test -e go; do sleep 0.05; done; {pry([late])}", waitSeconds=0)
    plant(other.grant(late.parent) / "file")
    with pytest.raises(Refusal, match=r"alice's team .* has running work"):
        other.grant(wide / "bob")
    gate.touch()
    assert seen(team.output_of(running)) == set()
    assert seen(team.shell(pry(plant(other.grant(wide / "bob") / "file")))) == set()


def test_a_holdout_cannot_be_reached_by_naming_it(sandboxed, team):
    [case] = plant(team.session.workspace / "held/case")
    private_paths.add(case.parent, PrivatePath.Kind.SECRET, team.project.id)
    agent = Caller(team.editor.user, token_project_id=team.project.id)
    assert team.post("cat case", directory="held")["code"] == "path_not_allowed"
    for reach in (
        lambda: submit(team.console, team.session, "ls", str(case.parent)),
        lambda: workspace.read_file(agent, team.session, "held/case"),
        lambda: CampaignDriver(team.session.workspace / "bench", agent).start(
            session=team.session.id, repo="held", include=["case"], python=None
        ),
    ):
        with pytest.raises(Refusal, match="held-out cases"):
            reach()
    assert workspace.read_file(team.editor, team.session, "held/case").text == "MARKED\n"


def test_a_tasks_folder_is_kept_from_other_projects_steps_but_not_from_its_own_people(
    sandboxed, team, team_of, tmp_path
):
    other = team_of("bob")
    [source] = plant(team.grant(other.grant(tmp_path / "code")) / "src/lib.py")
    create.start_task(team.editor, StartArguments(title="t", session_id=team.session.id, directory=str(source.parent)))
    assert seen(team.shell(pry([source]))) == {source}
    theirs = CampaignDriver(other.session.workspace / "bench", other.editor).start(session=other.session.id)
    steps = theirs.steps(theirs.edit(5, measuring=f"os.system({pry([source])!r})").round())
    assert [seen(logs.stored(step.stdout_id)) for step in steps if step.stdout_id] == [set()]


def test_a_job_says_where_it_could_not_write_and_what_was_deleted(sandboxed, team, tmp_path):
    data = team.grant(tmp_path / "data", read_only=True)
    assert f"[sandbox] {data}/new is read-only here." in team.shell(f"touch {data}/new")
    said = team.shell("touch /tmp/result.json ~/model /tmp/gone; rm /tmp/gone")
    assert said.strip().startswith("[sandbox] /tmp/result.json, ~/model lay in the job's own temporary folder")
    assert submit(team.console, team.session, "sh", "-c", "touch new; ls", directory=str(data)) == "new\n"


def test_age_uncovers_nothing(sandboxed, team, team_of, fake_agents, tmp_path):
    folder, other = team.grant(tmp_path / "granted"), team_of("bob")
    campaigns = plant(*(folder / f"campaign-{number}/plan.json" for number in range(60)))
    for plan in campaigns:
        private_paths.add(plan.parent, PrivatePath.Kind.RECORDS, other.project.id)
    results = plant(*(folder / f"task-{number}/result" for number in range(210)))
    alike = {"project": other.project, "session": other.session, "created_by": other.editor.user, "state": "completed"}
    Task.objects.bulk_create(Task(directory=str(result.parent), **alike) for result in results)
    [own] = plant(folder / "own")
    assert seen(team.shell(pry([campaigns[0], campaigns[-1], results[0], results[-1], own]))) == {own}


def test_a_job_cannot_move_a_holdout_to_where_the_next_could_read_it(sandboxed, team, tmp_path):
    [case] = plant(team.grant(tmp_path / "granted") / "data/test/cases/case")
    private_paths.add(case.parent, PrivatePath.Kind.SECRET, team.project.id)
    team.shell(f"cd {tmp_path}/granted; mv data/test data/moved; mv data moved; echo kept > data/test/new")
    assert (case.exists(), (case.parents[1] / "new").read_text()) == (True, "kept\n")
    assert "MARKED" not in team.shell(f"grep -r MARKED {tmp_path}")
    private_paths.release(team.console, str(case.parent))
    assert seen(team.shell(pry([case]))) == {case}


def test_a_granted_home_gives_no_dot_file_but_those_that_are_granted_by_name(sandboxed, team, account_home):
    marked = plant(*(account_home / name for name in IN_A_HOME), account_home / ".cache/huggingface/token")
    [model] = plant(account_home / ".cache/huggingface/hub/model")
    team.grant(account_home)
    team.grant(account_home / ".cache/huggingface", read_only=True)
    data = {model, account_home / "notes.txt", account_home / "checkout/.env"}
    assert seen(team.shell(pry([*marked, model]))) == data
    assert {
        path for path in [*marked, model] if workspace.may_name(team.editor, team.session, path, reading=True)
    } == data


def test_of_the_systems_settings_it_has_only_what_every_account_may_read(sandboxed, team):
    assert seen(team.shell(pry(["/etc/shadow", "/etc/passwd"]))) == {Path("/etc/passwd")}


def test_a_read_only_grant_can_be_read_and_named_but_never_written(sandboxed, team, fake_agents, tmp_path):
    campaign_driver = CampaignDriver(tmp_path / "real/data", team.editor)
    (tmp_path / "link").symlink_to("real")
    data = team.grant(tmp_path / "link/data", read_only=True)
    team.grant(tmp_path / "real")
    printed = team.shell(f"cat {data}/repo/solver.py; touch {data}/new {tmp_path}/real/beside")
    assert ("SCORE" in printed, (data / "new").exists(), (tmp_path / "real/beside").exists()) == (True, False, True)
    assert team.post("true", directory=str(data))["error"].endswith("Name one that the Project may write in.")
    with pytest.raises(Refusal, match="read-only folder"):
        campaign_driver.start(session=team.session.id)
    campaign_driver.start(session=team.session.id, directory=None, input={"data": str(data / "protocol")})
    assert outcome(campaign_driver.edit(5).round()) == ("PASS", "gate_met")
    assert team.api.get(f"/api/projects/{team.project.id}").json()["readOnlyRoots"] == [str(tmp_path / "real/data")]


def test_what_is_written_outside_the_sandbox_fails_and_does_not_vanish(sandboxed, team):
    printed = team.shell("mkdir -p /results/run && echo written")
    assert ("Read-only file system" in printed, "written" in printed) == (True, False)


def test_the_server_writes_nothing_where_another_projects_work_can_read(sandboxed, team, team_of, tmp_path):
    campaign_driver, other = CampaignDriver(tmp_path / "common", team.console), team_of("bob")
    other.grant(campaign_driver.folder, read_only=True)
    with pytest.raises(Refusal, match="which another Project's work can read"):
        campaign_driver.start(session=team.session.id)
    with pytest.raises(Refusal, match="which a Project's work can read"):
        backup.backup(campaign_driver.folder / "lab.tar.gz")
    assert sorted(path.name for path in campaign_driver.folder.iterdir()) == ["protocol", "repo"]
    campaign_driver.start(session=other.session.id)
    campaign_driver.start(
        session=team.session.id, directory=str(team.grant(campaign_driver.folder / "own") / "campaign")
    )


def test_an_editor_cannot_have_another_projects_folders_copied_or_shown(sandboxed, team, team_of, tmp_path):
    theirs = CampaignDriver(team_of("bob").grant(tmp_path / "wide/theirs"), team.console)
    ours = CampaignDriver(team.grant(tmp_path / "wide") / "ours", team.editor)
    for changes in (
        {"repo": str(theirs.repo)},
        {"repo": str(tmp_path / "wide"), "include": ["theirs"]},
        {"repo": str(tmp_path / "wide"), "include": ["theirs/repo/solver.py"]},
        {"repo": str(tmp_path / "wide"), "include": ["."], "protocol": None},
        {"input": {"x": str(theirs.repo / "solver.py")}},
    ):
        with pytest.raises(Refusal) as refused:
            ours.start(session=team.session.id, directory=None, **changes)
        assert refused.value.code == "path_not_allowed"
    ours.start(session=team.session.id, directory=None, env={"X": str(theirs.repo), "PATH": f"{theirs.repo}:/usr/bin"})
    assert not [path for path in ours.campaign.plan.visible_paths if "theirs" in path]


def test_on_a_remote_machine_an_editor_may_name_only_what_work_there_is_shown(sandboxed, team, box, machine, api):
    machine.write("ada", {"envs/private/bin/python": "", "envs/private/pyvenv.cfg": "", "data/labels": "1"})
    selection.select(team.console, team.project, [box.id])
    there, absent = (team.post("true", runner="box", environment=f"~/envs/{name}") for name in ("private", "absent"))
    assert (there["code"], there["error"].replace("private", "absent")) == ("path_not_allowed", absent["error"])
    campaign_driver = CampaignDriver(team.session.workspace / "bench", team.editor)
    given = {"session": team.session.id, "runner": "box", "python": None, "input": {"labels": "~/data/labels"}}
    with pytest.raises(Refusal, match="runner grant box FOLDER"):
        campaign_driver.start(**given)
    for folder in ("~/", "/nowhere", box.facts["data_dir"]):
        assert api.patch("/api/runners/box/sharing", {"readOnlyFolders": [folder]}).json()["code"] == "invalid_root"
    assert api.patch("/api/runners/box/sharing", {"readOnlyFolders": ["~/data"]}).json() == {
        "readOnlyFolders": [f"{machine.home()}/data"],
        "allowUnsandboxed": False,
    }
    assert outcome(campaign_driver.start(**given).edit(5).round()) == ("PASS", "gate_met")


def test_at_the_console_what_the_command_line_names_is_shown(sandboxed, console, fake_agents, tmp_path, account_home):
    names = ("by-path", "by-flag", "beside/relative", "linked/file", "account/by-home", "unnamed", "account/.ssh/key")
    by_path, by_flag, relative, linked, by_home, unnamed, key = plant(*(tmp_path / name for name in names))
    work = tmp_path / "work"
    sample.write(work, {"look.sh": pry([by_path, by_flag, relative, linked, by_home, unnamed, key])})
    (work / "data").symlink_to(linked.parent)
    (work / "planted").symlink_to(key)
    words = [str(by_path), f"--data={by_flag}", "../beside", "data/file", "cat ~/by-home | a / b", "planted", "/tmp"]
    printed = submit(console, fake_agents.session, "sh", "look.sh", *words, directory=str(work))
    assert seen(printed) == {by_path, by_flag, relative, linked, by_home}

    many = plant(*(tmp_path / f"shards/{number}" for number in range(300)))
    assert submit(console, fake_agents.session, "sh", "-c", 'cat "$@" | wc -l', "sh", *map(str, many)).strip() == "300"


def test_a_failure_for_want_of_a_path_says_so_and_tells_an_editor_nothing_more(sandboxed, team, elsewhere):
    [there], absent = plant(elsewhere[0] / "there"), elsewhere[0] / "absent"
    (team.session.workspace / "data").symlink_to(elsewhere[0])
    script = 'import sys; open(sys.argv[1].replace("@", "/"))'

    def last_line(caller, path):
        printed = submit(caller, team.session, "/usr/bin/python3", "-c", script, str(path).replace("/", "@"))
        return printed.splitlines()[-1]

    command = f"`sciencediscovery project grant FOLDER --read-only --project {team.project.id}`"
    advice = f"Staff can show a folder with {command}, unless it holds held-out cases or others' work."
    neutral = f"[sandbox] Whether or not this machine has {there}, the sandbox does not show it. {advice}"
    assert last_line(team.editor, there) == last_line(team.editor, "data/there") == neutral
    assert last_line(team.editor, absent) == neutral.replace("there", "absent")
    assert last_line(team.console, there) == f"[sandbox] {there} is on this machine, but outside the sandbox. {advice}"
    assert last_line(team.console, absent).startswith(f"[sandbox] {elsewhere[0]} is on this machine")
    for caller, path in (
        (team.console, absent / "deeper"),
        (team.editor, "missing.csv"),
        (team.editor, "/tmp/missing.csv"),
    ):
        assert last_line(caller, path).startswith("FileNotFoundError")

    campaign_driver = CampaignDriver(team.session.workspace / "bench", team.console).start(
        session=team.session.id, python=sys.executable
    )
    assert (
        f"[sandbox] {there} is on this machine" in campaign_driver.edit(f"open('{there}')").round().assessment.message
    )


def test_an_export_and_a_report_are_kept_from_other_projects(campaign_driver, cli, tmp_path):
    campaign_driver.start()
    cli.run("campaign", "export", "--directory", campaign_driver.directory, "--patch", "--output", tmp_path / "patch")
    cli.run("dashboard", "--input", campaign_driver.directory, "--output", tmp_path / "report.html")
    kept = PrivatePath.objects.filter(kind=PrivatePath.Kind.OUTPUT, project=campaign_driver.campaign.stream)
    assert [row.path for row in kept] == [str(tmp_path / "patch"), str(tmp_path / "report.html")]
