"""Curves, from a real job's files to each entry point."""

import json
import math
import os
import signal
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from django.utils import timezone
from tensorboardX import SummaryWriter

from apps.experiments.curves import store
from apps.experiments.lifecycle import feeds, follow
from apps.experiments.models import Chunk, Feed
from apps.runners.daemon.execution import curves
from apps.runners.running import supervisor
from tests import sample
from tests.fake_agents import Outsider
from tests.programs import need
from tests.slurm import slurm  # noqa: F401 - a fixture


def metrics(api, experiment_id, **query):
    """Without the system's curves, which a job has only once it is some seconds old."""
    reply = api.get(f"/api/experiments/{experiment_id}/metrics", query).json()
    own = {name: one for name, one in reply.get("series", {}).items() if not name.startswith("system/")}
    return reply | {"series": own}


def values(api, experiment_id):
    return {name: curve["values"] for name, curve in metrics(api, experiment_id)["series"].items()}


def test_points_arrive_while_it_runs_and_the_last_are_its_metrics(either_way, agent, held_job, api, cli):
    job = held_job(agent)
    job.log("loss", [3, math.nan, 2])
    job.write('oops\n{"step": 3, "loss": 0.4')
    agent.fake_agents.follow()
    assert (values(api, job.id), job.row.metrics) == ({"loss": [3, "NaN", 2]}, {"loss": 2})
    job.write('1}\n{"gain": 1}\n{"gain": -Infinity}')
    job.end()
    reply = cli.run("experiment", "metrics", job.id, "--name=loss")
    assert reply["series"] == {"loss": {"steps": [0, 1, 2, 3], "values": [3, "NaN", 2, 0.41], "count": 4}}
    assert reply == agent("sii_get_metrics", experiment_id=job.id, name="loss")
    assert reply["problems"] == ["Lines or records that could not be read, and were skipped: 1."]
    assert metrics(api, job.id)["series"]["gain"] == {"steps": [0, 1], "values": [1, "-Infinity"], "count": 2}
    assert agent("get_result", id=job.id)["facts"]["metrics"] == {"loss": 0.41, "gain": None}
    assert "There are: gain, loss" in metrics(api, job.id, name="los")["error"]
    assert Feed.objects.get().due_at is None


def test_a_completion_files_metrics_come_first(sandboxed, agent):
    result = json.dumps({"run_id": "r", "exit_code": 0, "metrics": {"best": 1}})
    script = f"""echo '{{"loss": 5}}' >> $SCIENCEDISCOVERY_METRICS; echo '{result}' > done.json"""
    experiment = agent.ended(agent.shell(script, completion_file="done.json"))["experiment"]
    assert experiment["metrics"] == {"best": 1}
    assert agent("sii_get_metrics", experiment_id=experiment["id"])["series"]["loss"]["values"] == [5]


def test_each_point_is_stored_once_whoever_dies_or_overtakes(agent, held_job, api, monkeypatch):
    job, total = held_job(agent), 2 * Chunk.POINTS + 5
    monkeypatch.setattr(feeds, "READ_BYTES", 9000)
    stale = follow._loaded(Feed.objects.all()).get()
    with mock.patch.object(store, "last_values", side_effect=[{}, {}, KeyboardInterrupt]):
        with pytest.raises(KeyboardInterrupt):
            job.log("n", range(total))
        assert 0 < len(values(api, job.id)["n"]) < total
    with pytest.raises(feeds.Overtaken):
        follow.Pass([stale]).read_points(stale, has_ended=False)
    job.end()
    assert (values(api, job.id), Chunk.objects.filter(series__name="n").count()) == ({"n": list(range(total))}, 3)


def test_points_stay_after_a_cancel_or_a_crash_of_the_runner(agent, held_job, api, home):
    cancelled, lost = held_job(agent, "cancelled"), held_job(agent, "lost")
    for job in (cancelled, lost):
        job.write('{"loss": 7}\n')
    agent("sii_cancel_experiment", experiment_id=cancelled.id)
    os.kill(int((home / "runner/executions" / lost.row.resource_id / "claimed").read_text()), signal.SIGKILL)
    sample.eventually(lambda: agent.fake_agents.poll() or (cancelled.row.has_ended and lost.row.status == "unknown"))
    assert [(values(api, job.id), job.row.metrics) for job in (cancelled, lost)] == [({"loss": [7]}, {"loss": 7})] * 2


def test_a_long_curve_is_thinned_on_request_and_for_agents(agent, held_job, api, monkeypatch):
    job, loss = held_job(agent, group="g"), [1.0] * 5000
    loss[1234], loss[3210], loss[4000] = 50.0, -2.0, math.inf
    job.log("loss", loss)
    thinned = metrics(api, job.id, maxPoints=40)["series"]["loss"]
    in_group = api.get(f"/api/projects/{agent.fake_agents.project.id}/curves?group=g&maxPoints=40").json()["runs"][0]
    for curve in (thinned, in_group, agent("sii_get_metrics", experiment_id=job.id)["series"]["loss"]):
        kept = dict(zip(curve["steps"], curve["values"], strict=True))
        assert [kept[step] for step in (0, 1234, 3210, 4000, 4999)] == [1, 50, -2, "Infinity", 1]
        assert (len(kept) <= 150, curve["count"]) == (True, 5000)
    assert metrics(api, job.id, fromStep=1233, toStep=1235)["series"]["loss"]["values"] == [1, 50, 1]
    assert metrics(api, job.id, fromStep=9000, maxPoints=5)["series"]["loss"]["values"] == []
    monkeypatch.setattr("apps.experiments.curves.series.MAX_IN_REPLY", 4000)
    assert metrics(api, job.id)["code"] == "too_many_points"


def test_a_flood_of_points_delays_no_other_result_and_late_ones_reach_the_metrics(agent, held_job, monkeypatch):
    flood, other = held_job(agent, "flood"), held_job(agent, "other")
    monkeypatch.setattr(follow, "TURN_SECONDS", 0), monkeypatch.setattr(feeds, "READ_BYTES", 64)
    flood.write("".join(f'{{"loss": {n}}}\n' for n in range(200)))
    flood.pipe.close(), other.pipe.close()
    sample.eventually(lambda: not supervisor.watch_once())
    sample.eventually(lambda: agent.fake_agents.poll() or (flood.row.has_ended and other.row.has_ended))
    assert (other.row.ended_at < flood.row.ended_at, flood.row.metrics) == (True, {"loss": 199})

    Feed.objects.update(due_at=timezone.now())
    flood.log("loss", [0.5], start=200)
    assert flood.row.metrics == {"loss": 0.5}


def test_limits_and_files_that_cannot_be_read_are_named(agent, held_job, api, monkeypatch, tmp_path):
    monkeypatch.setattr(store, "MAX_SERIES", 2)
    monkeypatch.setattr(store, "MAX_POINTS", 3)
    job = held_job(agent)
    (secret := tmp_path / "secret").write_text('{"secret": 1}\n')
    job.file.with_name("a.jsonl").symlink_to(secret)
    job.file.with_name("b.jsonl").hardlink_to(secret)
    job.write('{"a": 1, "b": 1, "c": 1}\n')
    job.log("a", [2], start=1)
    job.log("a", [3], start=2)
    assert values(api, job.id)["a"] == [1, 2]
    assert sorted(metrics(api, job.id)["problems"])[1:] == [
        "It has 3 points, so later ones are left out.",
        "The rest of b.jsonl is left out: it is a hard link.",
    ]
    assert "secret" not in values(api, job.id)
    assert "only of jobs that it starts" in metrics(api, agent.toy("other")["experiment"]["id"])["problems"][0]


def test_tensorboard_files_go_to_the_job_that_made_them(agent, held_job, api):
    def write(folder, value):
        with SummaryWriter(agent.directory / folder) as writer:
            writer.add_scalar("loss", value, 1)

    write("runs/before", 0)
    first = held_job(agent, "first")
    write("runs/default", 1), write("runs/default/val", 2)
    agent.fake_agents.follow()
    assert values(api, first.id) == {"loss": [1], "val/loss": [2]}
    second = held_job(agent, "second", words=["--log-dir=runs/mine"])
    write("runs/mine", 3), write("whose", 4)
    first.end(), second.end()
    assert (first.row.metrics, second.row.metrics) == ({"loss": 1, "val/loss": 2}, {"loss": 3})
    assert all("in whose was not read" in metrics(api, job.id)["problems"][0] for job in (first, second))


def test_a_rerun_has_the_tensorboard_files_of_its_own_folder(agent):
    script = "touch began; until [ -e go ]; do sleep 0.02; done"
    first = agent.shell(script)["experiment"]["id"]
    again = agent("sii_rerun_experiment", experiment_id=first)
    folders = [agent.directory, agent.directory / ".sciencediscovery/reruns" / again["experiment"]["id"]]
    sample.eventually(lambda: all((folder / "began").exists() for folder in folders))
    for value, folder in enumerate(folders):
        with SummaryWriter(folder / "runs") as writer:
            writer.add_scalar("loss", value, 1)
    for folder in folders:
        (folder / "go").touch()
    ended = [agent.ended(one)["experiment"] for one in ({"experiment": {"id": first}}, again)]
    assert [one["metrics"] for one in ended] == [{"loss": 0}, {"loss": 1}]


def test_a_runner_samples_what_its_job_uses(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(
        "#!/bin/sh\necho 'GPU-a, 10, 100'; echo 'GPU-b, 97, 2048'; echo 'GPU-c, [N/A], 1'"
    )
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(curves, "MIN_PAUSE", 0.05)
    gpus = [{"index": 1, "uuid": "GPU-b"}, {"index": 2, "uuid": "GPU-c"}]
    with (
        curves.Curves(str(tmp_path / "curves"), gpus) as sampler,
        subprocess.Popen(["sh", "-c", "while :; do :; done"]) as busy,
    ):

        def samples():
            sampler.sample_if_due()
            return list(map(json.loads, (tmp_path / "curves/system.jsonl").read_text().splitlines()))

        try:
            sample.eventually(lambda: any(one["system/cpus"] > 0 for one in samples()))
        finally:
            busy.kill()
        first = samples()[0]
    assert first.pop("system/memory_mib") > 0
    assert {name: first[name] for name in first if "gpu" in name} == {
        "system/gpu1_percent": 97,
        "system/gpu1_memory_mib": 2048,
    }


def test_pages_draw_a_runs_curves_and_a_groups_with_names_kept_as_text(agent, held_job, client):
    jobs = [held_job(agent, name, group="g") for name in ("one", "two")]
    jobs[0].log("<b>loss", [2, math.nan, 1]), jobs[1].log("<b>loss", [5])
    client.force_login(agent.fake_agents.caller.user)
    page = client.get(jobs[0].row.get_absolute_url())
    line, crosses = page.context["charts"][0].figure["data"]
    assert (line["y"], crosses["x"], crosses["text"]) == ([2, None, 1], (1,), ("NaN",))
    group = client.get(f"/projects/{agent.fake_agents.project.id}/group?group=g")
    assert [(trace["name"], trace["y"][0]) for trace in group.context["overlay"]["data"]] == [("one", 2), ("two", 5)]
    assert "<b>" not in page.text + group.text + json.dumps([line, group.context["overlay"]])


TRAINING = """
import os, time, torch
from torch.utils.tensorboard import SummaryWriter

writer, weight = SummaryWriter(), torch.ones(1, requires_grad=True)
for step in range(100_000):
    (loss := weight.square().sum()).backward()
    weight.data -= 0.25 * weight.grad
    weight.grad = None
    writer.add_scalar("train/loss", loss, step)
    time.sleep(0.05)
"""


@pytest.fixture(scope="module")
def torch_python():
    """Installed where the SSH machine's account can read it too."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        Path(folder).chmod(0o755)
        packages = ["-c", "conda-forge", "python=3.11", "pytorch-cpu", "tensorboard"]
        subprocess.run([need("micromamba"), "create", "-qy", "-p", f"{folder}/env", *packages], check=True, umask=0o022)
        yield f"{folder}/env/bin/python"


@pytest.mark.slow
@pytest.mark.xdist_group("slurm")
@pytest.mark.parametrize(("runner", "platform"), [("local", "runner"), ("box", "runner"), ("box", "slurm")])
def test_an_unchanged_pytorch_script_shows_its_curve_while_it_runs(
    torch_python,
    slurm,  # noqa: F811
    box,
    fake_agents,
    api,
    runner,
    platform,
):
    api.patch("/api/platforms/slurm", {"settings": {"config": str(slurm.config)}})
    agent = Outsider(fake_agents, runner=runner)
    (agent.directory / "train.py").write_text(TRAINING)
    if runner != "local":
        agent("push_files", runner=runner, task_id=agent.task_id)
    args = ["--wrap", f"{torch_python} train.py"] if platform == "slurm" else [torch_python, "train.py"]
    experiment_id = (reply := agent.submit(platform, args, "r"))["experiment"]["id"]
    try:
        agent.until(reply, lambda now: now["status"] != "queued")
        sample.eventually(lambda: fake_agents.follow() or values(api, experiment_id).get("train/loss", [])[2:], 120, 1)
        assert values(api, experiment_id)["train/loss"][:3] == [1, 0.25, 0.0625]
    finally:
        agent("sii_cancel_experiment", experiment_id=experiment_id)
        assert agent.ended(reply)["experiment"]["status"] == "cancelled"
