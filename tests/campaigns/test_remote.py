"""Campaigns on a real SSH machine, and patches."""

import os
import subprocess
from pathlib import Path

import pytest
from django.utils import timezone

from apps.campaigns.attempts import advance, resume
from apps.campaigns.models import Attempt
from apps.errors import Refusal
from apps.projects.storage import snapshot
from apps.runners.arguments import NewEnvironment, PackageChange
from apps.runners.conda import environments, revisions
from apps.runners.models import Execution, Host
from tests import sample
from tests.campaign_driver import outcome
from tests.programs import need


def test_it_is_measured_there_and_only_what_the_runner_lacks_is_sent(sandboxed, campaign_driver, box, link, machine):
    machine.write("ada", {"weights.bin": "7"})
    (campaign_driver.repo / "big.txt").write_text("x" * 2**20)
    command = sample.SETTINGS["measure_command"] + " {input:weights}"
    given = {"include": ["solver.py", "big.txt"], "input": {"weights": "~/weights.bin"}, "measure_command": command}
    campaign_driver.start(runner="box", python=None, repetitions=5, **given)
    reading = "assert os.getuid() == 61000 and open(sys.argv[5]).read() == '7'"
    assert outcome(campaign_driver.edit(5, measuring=reading).round()) == ("PASS", "gate_met")
    link.sent.clear()
    final = campaign_driver.final()
    assert (outcome(final), len(link.sent) < 200_000) == (("PASS", "gate_met"), True)
    blocks = Execution.objects.filter(owner=final.attempt_id)
    assert max(sum(step.name.startswith("pair") for step in block.steps.all()) for block in blocks) >= 8
    assert not list(Path(box.facts["data_dir"], "stages").iterdir())


def test_an_attempt_waits_for_its_machine_and_nothing_runs_here_instead(campaign_driver, box, link, home):
    attempt = campaign_driver.start(runner="box", python=None).edit(5).submit()
    link.cut()
    advance.advance(attempt.id), advance.advance(attempt.id)
    assert "box is not connected" in campaign_driver.status().pending.progress
    with pytest.raises(Refusal, match="box is not connected"):
        resume.recover(campaign_driver.caller, campaign_driver.campaign)
    link.mend(), Host.objects.update(due_at=timezone.now())
    assert outcome(campaign_driver.finish(attempt)) == ("PASS", "gate_met")
    assert (Attempt.objects.count(), (home / "runner/executions").exists()) == (1, False)


@pytest.mark.parametrize("runner", ["local", "box"])
def test_a_campaign_keeps_its_revision_while_the_environment_changes(sandboxed, conda, campaign_driver, box, runner):
    def built(revision):
        sample.eventually(lambda: revisions.wait_briefly(revision, 20).state != "building")
        assert revision.state == "ready"
        return revision.environment

    made = environments.create(
        campaign_driver.caller, box.id if runner == "box" else runner, NewEnvironment(name="e", packages=["greet=1"])
    )
    environment = built(made)
    campaign_driver.start(runner=runner, environment="e", python=None)
    assert campaign_driver.campaign.plan.python == f"{made.prefix}/bin/python"
    for packages in (["greet=2"], ["pip"]):
        environment.refresh_from_db()
        built(environments.install(campaign_driver.caller, environment, PackageChange(packages=packages)))
    reply = campaign_driver.edit(5, "assert os.popen('greet').read() == 'hello 1\\n'").round()
    assert outcome(reply) == ("PASS", "gate_met")
    assert {block.revision for block in Execution.objects.filter(owner=reply.attempt_id)} == {made}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"python": "python9"}, "does not exist on box"),
        ({"gpus": 1}, "box has 0"),
        ({"input": {"k": "~/.local/share/sciencediscovery-runner"}}, "outside the folders that this work is given"),
        ({"input": {"d": "/no/such"}}, "cannot be used on box"),
        ({"environment": "e"}, "no environment called 'e'"),
    ],
)
def test_what_the_machine_lacks_is_refused_at_the_start(campaign_driver, box, changes, cause):
    with pytest.raises(Refusal, match=cause):
        campaign_driver.start(**{"runner": "box", "python": None, **changes})


def test_work_on_a_machine_that_is_deleted_while_away_comes_to_an_end(
    campaign_driver, box, link, api, fake_agents, caplog
):
    attempt = campaign_driver.start(runner="box", python=None).edit(5).submit()
    experiment = api.post("/api/experiments", {"args": ["sleep", "20"], "runner": "box"}).json()["experiment"]
    link.cut()
    api.post("/api/remote-hosts/box/probe")
    api.patch(f"/api/projects/{fake_agents.project.id}", {"remoteRunnerHostIds": []})
    assert api.delete("/api/remote-hosts/box").status_code == 204
    reply = campaign_driver.finish(attempt)
    assert (outcome(reply), reply.next_action) == (("INCONCLUSIVE", "runner_deleted"), "start_new")
    with pytest.raises(Refusal, match="Start a new campaign"):
        campaign_driver.resume()
    fake_agents.poll()
    report = api.get(f"/api/experiments/{experiment['id']}").json()
    assert (report["experiment"]["status"], report["monitoring"]["active"]) == ("unknown", False)
    assert "Traceback" not in caplog.text


def test_other_load_is_a_warning(campaign_driver):
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as hog:
        try:
            reply = campaign_driver.start(shared=True).edit(5, measuring="time.sleep(3)").round()
        finally:
            hog.kill()
    assert outcome(reply) == ("PASS", "gate_met")
    assert ("Other work kept" in " ".join(reply.assessment.warnings)) == (len(os.sched_getaffinity(0)) < 20)


@pytest.fixture
def diff(campaign_driver):
    """Starts a campaign on a Git repository. Gives a function that returns the diff of some edits."""

    def git(*arguments):
        return subprocess.check_output(
            [need("git"), "-C", campaign_driver.repo, *arguments], env={"HOME": "/nonexistent"}
        ).decode()

    def make(files):
        for name, text in files.items():
            (campaign_driver.repo / name).unlink() if text is None else sample.write(campaign_driver.repo, {name: text})
        git("add", "--all")
        return git("diff", "--cached", "--binary", tree)

    sample.write(
        campaign_driver.repo,
        {"lib/old name.py": "same\n" * 20, "lib/gone.py": "x", "lib/dos.txt": "a\r\nb\r\n", "README": ""},
    )
    git("init", "-q"), git("add", "--all")
    tree = git("write-tree").strip()
    campaign_driver.start(include=["solver.py", "lib"])
    return make


@pytest.mark.parametrize(
    "saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n"), str.rstrip], ids=["git", "windows", "pasted"]
)
def test_a_patch_gives_the_same_snapshot_as_the_folder(campaign_driver, diff, saved):
    edits = {"lib/old name.py": None, "lib/né w.py": "same\n" * 20, "lib/gone.py": None, "lib/dos.txt": "a\r\nc\r\n"}
    attempt = campaign_driver.submit(patch=saved(diff({**edits, "solver.py": sample.solver(5)})))
    assert attempt.facts.candidate_sha256 == snapshot.identity(
        snapshot.take(campaign_driver.repo, ["solver.py", "lib"])
    )
    assert outcome(campaign_driver.finish(attempt)) == ("PASS", "gate_met")


def test_a_patch_that_cannot_be_used_costs_no_round(campaign_driver, diff):
    good = diff({"solver.py": sample.solver(5)})
    link = "diff --git a/lib/l b/lib/l\nnew file mode 120000\n--- /dev/null\n+++ b/lib/l\n@@ -0,0 +1 @@\n+/etc\n"
    for patch, cause in [
        ("", "is empty"),
        (good.replace("SCORE = 10", "SCORE = 11"), "does not apply"),
        (good.replace("solver.py", "../solver.py"), "no '..'"),
        (link, "symbolic link"),
        (diff({"README": "r"}), "'README' is not among the declared"),
        (good + "+SCORE = 1\n", "past the end of its hunk"),
    ]:
        with pytest.raises(Refusal, match=cause):
            campaign_driver.submit(patch=patch)
    assert not Attempt.objects.exists()
