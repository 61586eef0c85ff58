"""Biomni-R0's jobs and deployments, with the example's real programs."""

import hashlib
import json
import os
import signal

import pytest

from apps.ledger import evidence
from apps.methods.execution import running
from apps.methods.models import Job
from apps.projects.models import PrivatePath
from tests import sample
from tests.methods.cast import Cast, example
from tests.methods.trainer import EXAMPLE, Trainer, ask, is_gone, leaked, rows_of

REFERENCE = ('base_weights = "base.json"', 'base_weights = "base.json"\nreference_weights = { theirs = "theirs.json" }')
SCRIPT = "<img src=x onerror=alert(1)>"


@pytest.fixture
def start(console, tmp_path, client):
    """Gives a Trainer of a copy of the example. `client` is signed in, and no job outlives the test."""

    def make(*changes, files=None):
        return Trainer(
            Cast.create(console, "biomni-r0", example("biomni-r0", tmp_path / "scope", *changes, files=files))
        )

    client.force_login(console.user)
    yield make
    live = Job.objects.filter(state__in=Job.LIVE)
    live.update(cancel_asked=True)
    sample.eventually(lambda: not [running.advance(job.id) for job in live.all()])


def with_lines(name, *lines, before=""):
    return {name: "\n".join([before, (EXAMPLE / name).read_text(), *lines])}


def whole(actor, artifact_id):
    page = actor.read_artifact(artifactId=artifact_id)
    return page["text"] + (whole(actor, page["nextArtifactId"]) if page["nextArtifactId"] else "")


def lines_of(actor, artifact_id):
    return [json.loads(line) for line in whole(actor, artifact_id).splitlines()]


def granted(client, checkpoint, uses=1):
    client.post(f"/authorizations/{checkpoint['authorizationId']}/grant", {"uses": uses})
    return checkpoint


def error_of(job):
    return job["state"], job["receipt"]["error"]["code"], job["receipt"]["error"]["blame"]


def test_a_rollout_records_what_one_policy_did_and_the_scorer_rewards_it(start):
    trainer, tasks = start(), rows_of("train")[:10]
    cast, queued = trainer.cast, trainer.roll_out(tasks=[task["id"] for task in tasks])
    scoring = {"trajectoryManifestId": queued["trajectoryManifestId"], "rewardRecipeId": "exact-answer"}
    assert cast.reward.refused("score_trajectories", **scoring) == ("failed", "job_not_succeeded")
    records = lines_of(cast.audit, cast.rollout.result(queued)["trajectoriesArtifactId"])
    rewards = lines_of(cast.audit, cast.reward.result(trainer.reward(queued))["rewardsArtifactId"])
    base = hashlib.sha256((EXAMPLE / "base.json").read_bytes()).hexdigest()
    for task, record, scored in zip([task for task in tasks for _ in range(8)], records, rewards, strict=True):
        (step,) = record["steps"]
        assert (record["taskId"], record["policyHash"], record["outcome"]) == (task["id"], base, step["result"])
        assert step["observation"] == {name: task[name] for name in ("question", "sequence")}
        assert scored == {"reward": record["outcome"] == task["label"]}
    assert {one["reward"] for one in rewards} == {0, 1}

    asked = {"policyHash": trainer.base, "planId": trainer.plan_id}
    for task in ("validation-001", "no-such-task", "split:test"):
        assert cast.rollout.refused("collect_trajectories", **asked, taskIds=[task]) == (
            "failed",
            "not_a_training_task",
        )
    assert cast.reward.refused("score_trajectories", **scoring | {"rewardRecipeId": "mine"})[0] == "failed"


def test_held_out_labels_reach_no_training_job_and_no_actor(sandboxed, start, tmp_path):
    """This recipe's programs print all that they are given, and its scorer all that it knows."""
    tell = "import pathlib\nfor p in sorted(pathlib.Path().rglob('*')):\n    p.is_file() and print(p, p.read_text())"
    files = {name: with_lines(name, before=tell)[name] for name in ("train.py", "rollout.py", "score.py")}
    trainer = start(files=files)
    cast, measured = trainer.cast, trainer.evaluate(trainer.base)
    (stage,) = trainer.train()["receipt"]["stages"]
    log = whole(cast.trainer, stage["logArtifactId"])
    given = [line.split()[0] for line in log.splitlines() if line.startswith("in/")]
    assert given == ["in/parameters.json", "in/rewards.jsonl", "in/trajectories.jsonl", "in/weights"]
    assert set(measured["receipt"]["result"]) == {"score", "standardError", "tasks"}

    hidden = []
    for artifact in cast.scope.artifacts.all():
        if any(map(artifact.is_open_to, cast.tokens)):
            assert not leaked(whole(cast.audit, artifact.id))
        else:
            assert cast.audit.refused("read_artifact", artifactId=artifact.id) == ("failed", "evidence_hidden")
            assert cast.client.get(artifact.uri, headers=cast.headers("audit")).status_code == 404
            hidden += [artifact.kind] * bool(leaked(evidence.read(artifact.content_id).decode()))
    assert set(hidden) == {"tasks", "labels", "log", "output"}
    assert not leaked(cast.audit.get_state(), cast.audit.get_capabilities(), cast.replies)
    originals = {str(tmp_path / "scope/splits" / f"{split}.csv") for split in ("validation", "test")}
    assert originals <= set(PrivatePath.objects.filter(kind="secret").values_list("path", flat=True))


def test_a_checkpoint_comes_only_from_a_finished_training_job(start):
    trainer = start(REFERENCE, files={"theirs.json": "{ }"})
    cast, data, theirs = trainer.cast, trainer.gather(parameters={"epochs": 3}), hashlib.sha256(b"{ }").hexdigest()
    assert cast.trainer.refused("submit_training", **data | {"basePolicyHash": theirs}) == ("failed", "reference_only")
    queued = cast.trainer.submit_training(**data)
    assert cast.trainer.refused("register_checkpoint", trainingJobReceiptId=queued["jobId"])[1] == "job_not_succeeded"
    compared = trainer.evaluate(theirs)
    assert 0.1 < compared["receipt"]["result"]["score"] < 0.25
    assert cast.trainer.refused("register_checkpoint", trainingJobReceiptId=compared["receiptId"])[0] == "failed"
    assert (
        cast.deployer.refused("deploy_checkpoint", checkpointHash=theirs, authorizationId="a")[1] == "not_a_checkpoint"
    )

    job = cast.trainer.finish(queued)
    assert job["receipt"]["result"]["curves"]["Estimated reward"]["steps"] == [1, 2, 3]
    made = cast.trainer.register_checkpoint(trainingJobReceiptId=job["receiptId"])
    assert (
        cast.audit.read_artifact(artifactId=made["checkpoint"]["weightsArtifactId"])["sha256"] == made["checkpointHash"]
    )
    lineage, rewards = (json.loads(cast.audit.text(one)) for one in (made["checkpointHash"], data["rewardManifestId"]))
    assert [lineage[name] for name in ("basePolicyHash", "recipeSha256", "trajectoriesSha256", "rewardsSha256")] == [
        *(trainer.base, trainer.recipe["digests"]["recipe"], rewards["trajectoriesSha256"], rewards["rewardsSha256"])
    ]
    assert lineage.items() >= job["receipt"]["inputs"].items()
    off_policy = data | {"basePolicyHash": made["checkpointHash"]}
    assert "made those trajectories" in cast.trainer.send("submit_training", **off_policy)["data"]["message"]


def test_weights_from_elsewhere_are_not_registered_though_a_job_left_them(start):
    copying = {"train.py": "open('out/weights', 'w').write('{ }')", "theirs.json": "{ }"}
    trainer = start(REFERENCE, files=copying)
    refusal = trainer.cast.trainer.refused("register_checkpoint", trainingJobReceiptId=trainer.train()["receiptId"])
    assert refusal == ("failed", "weights_not_trained")


@pytest.mark.parametrize(
    ("name", "old", "new", "error"),
    [
        ("rollout.py", '"policyHash": policy_hash', '"policyHash": "other"', ("wrong_policy", "work")),
        ("rollout.py", '"tasks.jsonl")', '"tasks.jsonl")[1:]', ("wrong_tasks", "work")),
        ("score.py", "float(right)", "2.0 * right", ("rewards_invalid", "machinery")),
    ],
)
def test_what_a_program_leaves_is_checked(start, name, old, new, error):
    trainer = start(files={name: (EXAMPLE / name).read_text().replace(old, new)})
    assert error_of(trainer.evaluate(trainer.base)) == ("failed", *error)


def test_rewards_that_never_differ_train_nothing(start):
    trainer = start(files={"score.py": (EXAMPLE / "score.py").read_text().replace("float(right)", "1.0")})
    assert trainer.cast.trainer.refused("submit_training", **trainer.gather()) == ("failed", "rewards_constant")


def test_promotion_needs_its_own_good_evaluation_and_the_test_split_comes_last(start, console):
    trainer = start()
    cast, checkpoint = trainer.cast, trainer.checkpoint()
    named = {"policyHash": checkpoint["checkpointHash"], "planId": trainer.plan_id}

    def refusal(evaluation, **changes):
        return cast.evaluator.refused("promote_checkpoint", **trainer.promotion(checkpoint, evaluation) | changes)[1]

    queued = cast.evaluator.evaluate_policy(**named, splitId="validation")
    running.cancel(console, Job.objects.get(pk=queued["jobId"]))
    assert refusal(cast.evaluator.finish(queued)) == "job_not_succeeded"
    measured = trainer.evaluate(checkpoint["checkpointHash"])
    assert refusal(measured) == "baseline_missing"
    assert refusal(trainer.evaluate(trainer.base)) == refusal(measured, policyId="other") == "invalid_arguments"
    assert cast.curator.evaluate_policy(**named, splitId="validation")["jobId"] == measured["jobId"]
    audit = cast.audit.evaluate_policy(**named, splitId="validation")["jobId"]
    assert refusal({"receiptId": audit}) == "invalid_arguments"
    assert cast.evaluator.refused("evaluate_policy", **named, splitId="test") == ("failed", "test_sealed")
    assert trainer.state()["promotedHash"] is None

    cast.evaluator.promote_checkpoint(**trainer.promotion(checkpoint, measured))
    assert (trainer.state()["promotedHash"], refusal(measured)) == (checkpoint["checkpointHash"], "already_promoted")
    rival = trainer.checkpoint(checkpoint["checkpointHash"], seed=1)
    verdict = cast.evaluator.send("promote_checkpoint", **trainer.promotion(rival))["data"]["verdict"]
    assert (verdict["accepted"], verdict["comparedWith"]) == (False, checkpoint["checkpointHash"])
    assert verdict["risk"] == pytest.approx(0.05 / 6)

    assert cast.curator.refused("evaluate_policy", **named, splitId="sealed-test") == ("failed", "test_sealed")
    sealed = cast.evaluator.evaluate_policy(**named, splitId="sealed-test")["jobId"]
    assert cast.evaluator.evaluate_policy(**named, splitId="test")["jobId"] == sealed
    other = named | {"policyHash": rival["checkpointHash"]}
    assert cast.evaluator.refused("evaluate_policy", **other, splitId="test") == ("failed", "test_sealed")
    assert cast.rollout.refused("collect_trajectories", **named, taskIds=["split:train"]) == ("failed", "test_opened")


def test_each_door_rolls_back_and_the_promotion_goes_with_it(start, client, api, api_of, person):
    curves = f"Path('out/result.json').write_text(json.dumps({{'curves': {{'{SCRIPT}': curve}}}}))"
    trainer = start(("Learn which", SCRIPT), ("The tasks are", SCRIPT), files=with_lines("train.py", curves))
    cast, checkpoint = trainer.cast, granted(client, trainer.checkpoint(), uses=3)
    page, trained = cast.scope.get_absolute_url(), checkpoint["checkpointHash"]
    assert api.post(f"/api{page}/roll-back", {}).json()["code"] == "nothing_to_roll_back"
    trainer.evaluate(trainer.base), cast.evaluator.promote_checkpoint(**trainer.promotion(checkpoint))
    entry_points = [
        lambda now: api.post(f"/api{page}/roll-back", {"deploymentId": now}),
        lambda now: client.post(f"{page}/roll-back", {"deployment_id": now}),
        lambda now: client.post("/admin/methods/scope/", {"action": "rolling-back", "_selected_action": cast.scope.id}),
    ]
    for roll_back in entry_points:
        served = trainer.deploy(checkpoint)
        assert (served["healthy"], ask(served)["loadedHash"], served["rollbackHash"]) == (True, trained, trainer.base)
        assert served["environment"]["serve"] == trainer.recipe["digests"]["serve"]
        assert "Roll back to base" in client.get(page).text
        assert api.post(f"/api{page}/roll-back", {"deploymentId": "old"}).json()["code"] == "deployment_replaced"
        roll_back(served["id"])
        back = trainer.started(trainer.state()["deployments"][-1]["id"])
        assert (ask(back)["loadedHash"], back["rolledBackBy"]) == (trainer.base, "admin")
        assert (cast.deployer.result(served)["state"], is_gone(served)) == ("replaced", True)
    assert trainer.state()["promotedHash"] is None
    assert cast.deployer.refused("deploy_checkpoint", **checkpoint) == ("failed", "authorization_spent")
    assert api_of(person("stranger")).post(f"/api{page}/roll-back", {}).status_code == 404
    for url in (page, f"/authorizations/{checkpoint['authorizationId']}"):
        assert ("&lt;img src=x" in (text := client.get(url).text), SCRIPT in text) == (True, False)


def test_a_server_that_loads_other_bytes_never_takes_over_and_a_dead_one_is_not_healthy(start, client, tmp_path):
    source = (EXAMPLE / "serve.py").read_text().replace("import json", "import json, os")
    switch = f"Path('{tmp_path}/pid').write_text(str(os.getpid()))\nif Path('{tmp_path}/stale').exists():\n"
    trainer = start(
        files={"serve.py": source.replace("class Handler", f"{switch}    loaded_hash = 'a' * 64\nclass Handler")}
    )
    cast, checkpoint = trainer.cast, granted(client, trainer.checkpoint(), uses=2)
    good, pid = trainer.deploy(checkpoint), int((tmp_path / "pid").read_text())
    (tmp_path / "stale").touch()
    bad = trainer.deploy(checkpoint)
    assert (bad["state"], bad["healthy"], bad["loadedHash"]) == ("failed", False, "a" * 64)
    assert error_of(cast.deployer.finish(bad)) == ("failed", "deployment_failed", "work")
    assert trainer.state()["currentDeploymentId"] == good["id"]
    assert cast.audit.get_deployment(deploymentId=good["id"])["healthy"]
    os.kill(pid, signal.SIGKILL)
    sample.eventually(lambda: cast.audit.get_deployment(deploymentId=good["id"])["state"] == "failed")
    assert cast.deployer.finish(good)["state"] == "failed"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "files", "state", "job_state"),
    [
        (("timeout_seconds = 900", "timeout_seconds = 8"), {}, "expired", "succeeded"),
        (
            ("ready_seconds = 60", "ready_seconds = 0.1"),
            {"serve.py": "import time; time.sleep(99)"},
            "failed",
            "failed",
        ),
        (("ready_seconds = 60", ""), {"serve.py": ""}, "failed", "failed"),
    ],
    ids=["time-limit", "never-ready", "exits"],
)
def test_a_deployment_ends_by_itself(start, client, change, files, state, job_state):
    trainer = start(change, files=files)
    deployer, queued = trainer.cast.deployer, trainer.deploy(granted(client, trainer.checkpoint()))
    assert deployer.finish(queued)["state"] == job_state
    assert deployer.get_deployment(deploymentId=queued["id"])["state"] == state


@pytest.mark.slow
def test_it_trains_and_serves_on_another_machine(start, client, box, link):
    trainer = start(("[budget]", f'[jobs]\nrunner = "{box.name}"\n[budget]'))
    served = trainer.deploy(checkpoint := granted(client, trainer.checkpoint()))
    assert (ask(served)["loadedHash"], served["environment"]["runner"]) == (checkpoint["checkpointHash"], box.name)
    link.cut()
    try:
        assert trainer.cast.audit.get_deployment(deploymentId=served["id"])["state"] == "unknown"
    finally:
        link.mend(), client.post(f"/api/remote-hosts/{box.name}/probe")
    client.post(f"{trainer.cast.scope.get_absolute_url()}/jobs/{served['jobId']}/cancel")
    assert (trainer.cast.deployer.finish(served)["state"], is_gone(served)) == ("cancelled", True)
    assert trainer.cast.audit.get_deployment(deploymentId=served["id"])["state"] == "stopped"
