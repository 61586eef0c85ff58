"""The slurm platform, against a real Slurm with no accounting."""

import json
from datetime import timedelta
from pathlib import Path

import pytest

from apps.experiments.accounting import usage
from apps.experiments.artifacts import keeping
from apps.experiments.models import Artifacts, Feed, Resource, Series
from apps.ledger import evidence
from apps.projects.storage import locations
from apps.runners.models import Execution
from tests import sample
from tests.fake_agents import Outsider
from tests.lab import Lab
from tests.slurm import slurm  # noqa: F401 - a fixture

pytestmark = pytest.mark.xdist_group("slurm")


@pytest.fixture
def cluster(slurm, api):  # noqa: F811
    assert api.patch("/api/platforms/slurm", {"settings": {"config": str(slurm.config)}}).status_code == 200
    return slurm


def sbatch(agent, request_id, *args, **more):
    return agent.submit("slurm", list(args), request_id, **more)


def has(status):
    return lambda experiment: experiment["status"] == status


def facts(experiment, *names):
    return [experiment[name] for name in names]


def test_jobs_succeed_fail_wait_are_cancelled_and_refused_through_ssh(cluster, fake_agents, box, link, api):
    agent = Outsider(fake_agents, runner="box")
    script = "\ufeff#!/bin/bash\r\n#SBATCH --cpus-per-task=2 --gres=gpu:1 -J same # why\r\n\r\n"
    (agent.directory / "my train.sh").write_text(f'{script}echo "$(id -un) $1 $SCIENCEDISCOVERY_RUN_ID"; exit $2\r\n')
    assert "Push it there" in sbatch(agent, "early", "my train.sh")["error"]
    assert agent("push_files", runner="box", task_id=agent.task_id)["files"] == 1
    good, bad = (sbatch(agent, f"r{code}", "my train.sh", "$HOME; x", str(code)) for code in (0, 7))
    huge, slow = sbatch(agent, "huge", "-c99", "--wrap", "true"), sbatch(agent, "slow", "--wrap", "sleep 600")
    refused = sbatch(agent, "nowhere", "-p", "nowhere", "--wrap", "true")
    assert [reply["submission"] for reply in (good, bad, huge, slow, refused)] == ["confirmed"] * 4 + ["rejected"]
    assert "Invalid partition name specified" in refused["experiment"]["problem"]

    assert facts((done := agent.ended(good))["experiment"], "status", "exit_code") == ["succeeded", 0]
    assert done["log_tail"] == "ada $HOME; x r0\n"
    assert facts(agent.ended(bad)["experiment"], "status", "exit_code", "state") == ["failed", 7, "FAILED"]
    assert "will not start" in agent.until(huge, lambda now: "PartitionConfig" in (now["problem"] or ""))["problem"]
    agent.until(slow, has("running"))
    link.cut()
    fake_agents.poll()
    assert (agent.get(slow)["experiment"]["status"], agent.get(slow)["monitoring"]["query_failures"]) == ("running", 1)
    link.mend()
    api.post("/api/remote-hosts/box/probe")
    for reply in (huge, slow):
        agent("sii_cancel_experiment", experiment_id=reply["experiment"]["id"])
        assert facts(agent.ended(reply)["experiment"], "status", "exit_code") == ["cancelled", None]
    used = {row.run_id: (row.cpus, row.gpus, bool(row.started_at)) for row in usage.records(fake_agents.project.id)}
    assert used == {"r0": (2, 1, True), "r7": (2, 1, True), "huge": (99, 0, False), "slow": (1, 0, True)}
    check = api.post("/api/platforms/slurm/check", {"runner": "box"}).json()["checks"]
    assert [(one["runner"], one["works"], "without accounting" in one["said"]) for one in check] == [
        ("box", True, True)
    ]
    there = Path(locations.mirror(fake_agents.session, box.id, agent.directory))
    assert (there / f"slurm-{done['experiment']['native_id']}.out").exists()


def test_a_lost_reply_is_found_by_name_and_a_silent_controller_changes_nothing(cluster, agent, fake_agents):
    waiting = sbatch(agent, "held", "--hold", "--wrap", "true")
    with cluster.paused():
        reply = sbatch(agent, "lost", "--wrap", "echo ran >> count")
        assert (reply["submission"], "timed out" in reply["monitoring"]["query_error"]) == ("unknown", True)
        fake_agents.poll()
    assert [agent.get(one)["experiment"]["status"] for one in (waiting, reply)] == ["queued", "submission_unknown"]
    assert sbatch(agent, "lost", "--wrap", "echo ran >> count")["submission"] == "unknown"
    assert agent.ended(reply)["experiment"]["status"] == "succeeded"
    assert ((agent.directory / "count").read_text(), agent.get(waiting)["monitoring"]["query_failures"]) == ("ran\n", 0)


def test_the_jobs_own_record_outlives_slurms_memory_and_absence_is_no_result(cluster, agent, fake_agents):
    cluster.forget()
    wait = "touch $SCIENCEDISCOVERY_RUN_ID; until [ -e go ]; do sleep 0.1; done"
    replies = {
        "held": sbatch(agent, "held", "--hold", "--wrap", "true"),
        "0": sbatch(agent, "0", "--wrap", f"{wait}; echo fine"),
        "7": sbatch(agent, "7", "--wrap", f"{wait}; exit 7"),
        "polite": sbatch(agent, "polite", "--wrap", "trap 'exit 0' TERM; touch polite; sleep 600 & wait"),
        "array": sbatch(agent, "array", "--array=0-2", "--wrap", f"{wait}; exit $((SLURM_ARRAY_TASK_ID / 2))"),
    }
    sample.eventually(lambda: len(cluster.run("squeue", "-h", "-t", "R").splitlines()) == 6)
    sample.eventually((agent.directory / "polite").exists)
    (agent.directory / "go").touch()
    sample.eventually(lambda: len(cluster.run("squeue", "-h").splitlines()) == 2)
    cluster.forget()
    stranger = cluster.run("sbatch", "--parsable", "--hold", "--wrap", "true")
    assert stranger == replies["held"]["experiment"]["native_id"]
    fake_agents.poll()
    assert {name: facts(agent.get(reply)["experiment"], "status", "exit_code") for name, reply in replies.items()} == {
        "held": ["queued", None],
        "0": ["succeeded", 0],
        "7": ["failed", 7],
        "polite": ["cancelled", None],
        "array": ["failed", 1],
    }
    assert b"own record" in evidence.read(Resource.objects.get(run_id="7").answer_id)
    agent("sii_cancel_experiment", experiment_id=(held := replies["held"]["experiment"]["id"]))
    fake_agents.poll(), fake_agents.poll()
    assert (agent.get(replies["held"])["experiment"]["status"], cluster.run("squeue", "-ho", "%T")) == (
        "unknown",
        "PENDING",
    )
    assert "no record" in agent("wait", ids=[held])["results"][0]["facts"]["query_error"]


def test_an_array_is_one_experiment_and_a_requeued_job_is_not_final(cluster, agent, fake_agents):
    script = "echo I am $SLURM_ARRAY_TASK_ID; case $SLURM_ARRAY_TASK_ID in 2) exit 7;; 4|6|8) sleep 600;; esac"
    array = sbatch(agent, "array", "--array=0-8:2%2", "--wrap", script)
    again = sbatch(agent, "again", "--wrap", "sleep 600")
    groups = agent.until(array, lambda now: "2 running" in (now["problem"] or "") and "1 failed" in now["problem"])[
        "elements"
    ]
    assert [facts(group, "indices", "status", "exit_code") for group in groups] == [
        ["0", "succeeded", 0],
        ["2", "failed", 7],
        ["4,6", "running", None],
        ["8", "queued", None],
    ]
    cluster.run("scontrol", "requeuehold", agent.until(again, has("running"))["native_id"])
    assert facts(agent.until(again, has("queued")), "started_at", "ended_at") == [None, None]
    assert Resource.objects.get(run_id="again").hours_used > 0
    for reply in (array, again):
        agent("sii_cancel_experiment", experiment_id=reply["experiment"]["id"])
    report = agent.ended(array)
    assert [facts(group, "indices", "status") for group in report["experiment"]["elements"]][2:] == [
        ["4,6,8", "cancelled"]
    ]
    assert (report["experiment"]["status"], "I am 2" in report["log_tail"]) == ("failed", True)
    assert agent.ended(again)["experiment"]["status"] == "cancelled"


def test_cancelling_pending_elements_by_hand_ends_no_others(cluster, agent):
    script = "until [ -e go ]; do sleep 0.1; done"
    tail, middle = (sbatch(agent, name, "--array=0-2%1", "--wrap", script) for name in ("tail", "middle"))
    for reply, which in ((tail, "[1-2]"), (middle, "1")):
        cluster.run("scancel", f"{agent.until(reply, has('running'))['native_id']}_{which}")
    assert agent.until(tail, lambda now: "2 cancelled" in now["problem"])["status"] == "running"
    (agent.directory / "go").touch()
    groups = [agent.until(*case)["elements"] for case in ((tail, has("cancelled")), (middle, has("unknown")))]
    assert [{group["indices"]: group["status"] for group in one} for one in groups] == [
        {"0": "succeeded", "1-2": "cancelled"},
        {"0,2": "succeeded", "1": "unknown"},
    ]


def test_a_script_runs_as_it_was_submitted_with_its_own_names_and_variables(cluster, agent, monkeypatch):
    header = "#!/bin/sh\n#SBATCH -J train -o %x/%j.out -e %x/%j.err --export=LR=3\n"
    rename = f"SLURM_CONF={cluster.config} scontrol update JobId=$SLURM_JOB_ID JobName=other"
    (agent.directory / "s.sh").write_text(
        f"{header}echo $LR $SCIENCEDISCOVERY_RUN_ID; echo oops >&2; {rename}; sleep 600"
    )
    (agent.directory / "train").mkdir()
    monkeypatch.setattr("apps.experiments.lifecycle.submit.BATCH_SECONDS", 0)
    batch = agent("sii_submit_batch", experiments=[{"platform": "slurm", "args": ["s.sh"], "request_id": "r"}])
    assert "not yet sent" in batch["message"]
    (agent.directory / "s.sh").write_text("#!/bin/sh\necho edited")
    job = agent.until(reply := {"experiment": batch["experiments"][0]}, has("running"))["native_id"]
    sample.eventually(lambda: cluster.run("squeue", "-hj", job, "-o%j") == "other")
    agent("sii_cancel_experiment", experiment_id=reply["experiment"]["id"])
    assert agent.ended(reply)["log_tail"].startswith("3 r\n[Its error output]\noops\n")


def test_a_deferred_agent_is_woken_by_a_slurm_job(cluster, fake_agents):
    def submit_and_defer(agent):
        args = ["--wrap", "until [ -e go ]; do sleep 0.1; done; echo loss 0.4; exit 7"]
        reply = agent.call("sii_submit_experiment", platform="slurm", args=args, request_id="r")
        agent.call("sii_defer_task", experiment_ids=[reply["experiment"]["id"]], context="saved")

    fake_agents.turn(task := fake_agents.task(), submit_and_defer)
    fake_agents.poll()
    assert fake_agents.state(task) == "waiting"
    Path(task.directory, "go").touch()
    sample.eventually(lambda: fake_agents.poll() or fake_agents.state(task) == "awake", pause=0.3)
    news, finished = fake_agents.turn(task, lambda agent: (agent.text, agent.finish()))
    assert ('"exit_code": 7' in news, "loss 0.4" in news, finished["task_completed"]) == (True, True, True)


def test_signals_reach_the_script_and_a_job_that_cannot_start_says_why(cluster, agent):
    script = "trap 'echo checkpoint; exit 3' USR1; touch ready; sleep 600 & wait"
    warned, homeless = sbatch(agent, "a", "--wrap", script), sbatch(agent, "b", "-o", "none/log", "--wrap", "true")
    sample.eventually((agent.directory / "ready").exists)
    cluster.run("scancel", "--batch", "--signal=USR1", warned["experiment"]["native_id"])
    assert ((report := agent.ended(warned))["experiment"]["exit_code"], report["log_tail"]) == (3, "checkpoint\n")
    assert "folder for its output" in agent.ended(homeless)["experiment"]["problem"]


def test_registering_and_commands(cluster, agent, fake_agents, console, api):
    job = cluster.run("sbatch", "--parsable", "--hold", "-J", "by|hand", "--wrap", "true")
    where = {"platform": "slurm", "kind": "job", "workspace": "local"}
    by_id, by_name = (
        agent("sii_register_experiment", **where, name=name, request_id=name) for name in (job, "by|hand")
    )
    assert agent("sii_register_experiment", **where, name="999", request_id="x")["code"] == "resource_not_found"
    cluster.run("scontrol", "release", job)
    assert [agent.ended(reply)["experiment"]["status"] for reply in (by_id, by_name)] == ["succeeded"] * 2
    assert (Resource.objects.count(), usage.records(fake_agents.project.id).count()) == (1, 0)

    def command(*args):
        return agent("sii_command", platform="slurm", args=args)

    ours = command("sbatch", "--wrap", "echo hello")
    agent.ended(ours)
    assert command("logs", ours["experiment"]["native_id"])["output"] == "hello\n"
    assert (
        command("sinfo", "-pmain", "-ho", "%R")["output"],
        command("scontrol", "show", "job", "999")["exit_code"],
    ) == (
        "main\n",
        1,
    )
    for args in (["scancel", job], ["squeue", "--it=1"], ["squeue", "-hi1"], ["scontrol", "shutdown"], ["srun", "id"]):
        assert command(*args)["code"] == "command_not_allowed"
    project = api.post("/api/projects", {"name": "Other"}).json()["id"]
    other = Outsider(fake_agents, session_id=api.post(f"/api/projects/{project}/sessions", {"title": "t"}).json()["id"])
    theirs = other("sii_register_experiment", **where, name=ours["experiment"]["native_id"], request_id="r")
    assert theirs["code"] == "other_project"


def test_the_acceptance_passes_with_no_server(slurm, tmp_path):  # noqa: F811
    lab = Lab(tmp_path, SLURM_CONF=str(slurm.config)).migrated()
    before = slurm.run("squeue", "-h", "-t", "all")
    plan = lab.run("platform", "accept", "slurm", "--", "--partition=main")
    assert (plan["ran"], "--partition=main" in json.dumps(plan), slurm.run("squeue", "-h", "-t", "all")) == (
        False,
        True,
        before,
    )
    report = lab.run("platform", "accept", "slurm", "--run", "--", "--partition=main")
    assert ([check["passed"] for check in report["checks"]], report["left_running"]) == ([True] * 7, [])
    failed = lab.run("platform", "accept", "slurm", "--run", "--minutes=0.02", "--", "-c", "99", code=1)
    assert [check["passed"] for check in failed["checks"]][:3] == [True, False, None]
    assert "accept-" not in slurm.run("squeue", "-ho", "%j")


def test_each_element_of_an_array_has_its_own_curves_and_its_part_of_the_log_through_ssh(cluster, fake_agents, box):
    agent = Outsider(fake_agents, runner="box")
    script = 'echo "{\\"loss\\": $SLURM_ARRAY_TASK_ID}" >> "$SCIENCEDISCOVERY_METRICS"'
    script += "; printf '1%%\\r99%%\\ndone'"
    experiment = agent.ended(sbatch(agent, "r", "--array=4-5", "-o", "%a.out", "--wrap", script))["experiment"]
    log = agent("sii_read_log", experiment_id=experiment["id"])["text"]
    assert log == "==> 4.out <==\n99%\ndone\n==> 5.out <==\n99%\ndone\n"
    assert experiment["metrics"] == {"4/loss": 4, "5/loss": 5}
    assert Feed.objects.get().due_at  # for what a shared file system shows late
    fake_agents.follow()
    assert (Feed.objects.get().due_at, [series.count for series in Series.objects.all()]) == (None, [1, 1])


def test_a_job_keeps_its_outputs_and_is_run_again_from_its_recorded_script(cluster, agent, monkeypatch):
    monkeypatch.setattr(keeping, "FREE_BYTES", 0)
    sample.write(agent.directory, {"job.sh": "#!/bin/sh\n. ./lib.sh\n", "lib.sh": 'echo "v1 $2 $A ${#MY_KEY}" > m.txt'})
    more = {"env": {"A": "a b", "MY_KEY": "hunter2"}, "outputs": ["m.txt", "shown-late"]}
    first = agent.ended(sbatch(agent, "r", "job.sh", "--lr", "1", **more))["experiment"]
    assert "hunter2" not in json.dumps(Execution.objects.get().block)
    assert "--export would drop" in sbatch(agent, "x", "--export=NONE", "job.sh", **more)["error"]
    sample.write(agent.directory, {"job.sh": "#!/bin/sh\nexit 1\n", "lib.sh": "exit 2"})
    again = agent.ended(agent("sii_rerun_experiment", experiment_id=first["id"], params={"lr": 2}))["experiment"]
    keeping.keep_due()
    assert Artifacts.objects.filter(due_at__isnull=False, files=1).count() == 2
    (agent.directory / "m.txt").write_text("the next job's")
    monkeypatch.setattr("apps.experiments.lifecycle.follow.LATE_WRITES", timedelta())
    keeping.keep(first["id"]), keeping.keep(again["id"])
    kept = [agent("sii_list_artifacts", experiment_id=one["id"])["files"][0]["sha256"] for one in (first, again)]
    assert list(map(evidence.read, kept)) == [b"v1 1 a b 7\n", b"v1 2 a b 7\n"]
    assert again["provenance"]["changed_before_start"] == []
