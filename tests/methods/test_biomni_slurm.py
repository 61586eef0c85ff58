"""A recipe's stages as jobs of a real Slurm."""

from pathlib import Path

import pytest

from apps.experiments.models import Experiment
from apps.methods.execution import cluster, running
from apps.projects.storage import locations
from tests import sample
from tests.methods.cast import Cast, example
from tests.methods.trainer import Trainer, leaked
from tests.slurm import slurm  # noqa: F401 - a fixture

pytestmark = pytest.mark.xdist_group("slurm")
TRAIN, ROLLOUT = "[recipe.train]", "[recipe.rollout]"


@pytest.fixture
def start(slurm, api, fake_agents, tmp_path):  # noqa: F811
    assert api.patch("/api/platforms/slurm", {"settings": {"config": str(slurm.config)}}).status_code == 200

    def make(*changes, files=None):
        cast = Cast.create(
            fake_agents.caller, "biomni-r0", example("biomni-r0", tmp_path / "scope", *changes, files=files)
        )
        cast.pause, cast.work = 0.3, lambda job_id: (fake_agents.poll(), running.advance(job_id))
        return Trainer(cast)

    return make


def on_slurm(table, options="--cpus-per-task=2"):
    return table, f'{table}\nplatform = "slurm"\nplatform_options = "{options}"'


@pytest.mark.parametrize("remote", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["local", "ssh"])
def test_a_policy_is_rolled_out_trained_and_evaluated_there(start, fake_agents, request, remote):
    runner = request.getfixturevalue("box").id if remote else "local"
    placed = ("[budget]", f'[jobs]\nrunner = "{runner}"\nenv = {{ KEY = "secret" }}\n[budget]')
    trainer = start(
        placed,
        on_slurm(ROLLOUT),
        on_slurm(TRAIN),
        ("{python} train.py", "sh -c 'echo $KEY $SLURM_CPUS_PER_TASK; exec $0 train.py' {python}"),
    )
    job = trainer.train()
    assert job["state"] == "succeeded", job
    assert trainer.cast.trainer.text(job["receipt"]["stages"][0]["logArtifactId"]).startswith("2\nepoch 1")
    made = trainer.cast.trainer.register_checkpoint(trainingJobReceiptId=job["receiptId"])
    assert trainer.score(made["checkpointHash"]) > 0.6
    assert [one.status for one in Experiment.objects.all()] == ["succeeded"] * 3
    folder = Path(locations.mirror(fake_agents.session, runner, fake_agents.session.workspace / cluster.FOLDER))
    scripts = [path.read_text() for path in folder.rglob("script")]
    assert (list(folder.glob("mjb*")), ["secret" in text for text in scripts]) == ([], [False] * 3)
    assert not leaked(trainer.cast.replies)


@pytest.mark.slow
def test_a_failure_a_refusal_and_a_cancellation_are_told_apart(start, slurm, api):  # noqa: F811
    train = "import json, time\nif json.load(open('in/parameters.json'))['epochs'] == 1: 1 / 0\ntime.sleep(600)"
    evaluate = (
        '[recipe.evaluate]\ncommand = "true"\nplatform = "slurm"\nplatform_options = "-p nowhere"\n[recipe.serve]'
    )
    trainer = start(on_slurm(TRAIN), ("[recipe.serve]", evaluate), files={"train.py": train})
    cast, broken = trainer.cast, trainer.train(parameters={"epochs": 1})["receipt"]["error"]
    assert (broken["code"], broken["blame"], "ZeroDivisionError" in broken["logTail"]) == ("nonzero_exit", "work", True)
    refused = trainer.evaluate(trainer.base)["receipt"]["error"]
    assert (refused["code"], "Invalid partition" in refused["message"]) == ("platform_refused", True)

    named = {"jobId": cast.trainer.submit_training(**trainer.gather())["jobId"]}
    sample.eventually(
        lambda: cast.work(named["jobId"]) and cast.trainer.get_job(**named)["state"] == "running", pause=0.3
    )
    api.post(f"/api/scopes/{cast.scope.id}/jobs/{named['jobId']}/cancel")
    assert cast.trainer.finish(named)["state"] == "cancelled"
    sample.eventually(lambda: not slurm.run("squeue", "-h"))
