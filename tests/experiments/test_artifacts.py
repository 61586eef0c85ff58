"""The files that runs keep."""

import hashlib
import tracemalloc
from datetime import timedelta

import pytest
from django.utils import timezone

from apps.campaigns.models import Campaign
from apps.experiments.artifacts import keeping
from apps.experiments.models import Artifacts, Experiment
from apps.ledger import evidence
from apps.projects import organise
from apps.projects.arguments import ProjectArguments, SessionArguments
from apps.projects.storage import private_paths, transfers
from sciencediscovery.upkeep import clean
from tests import sample


@pytest.fixture(autouse=True)
def _any_free_space(monkeypatch):
    monkeypatch.setattr(keeping, "FREE_BYTES", 0)


def run(agent, script, request_id="r", **more):
    return agent.ended(agent.shell(script, request_id, **more))["experiment"]["id"]


def kept(agent, experiment_id, **more):
    keeping.keep_due()
    return agent("sii_list_artifacts", experiment_id=experiment_id, **more)


def paths(listing):
    return [file["path"] for file in listing["files"]]


def test_outputs_and_the_result_path_are_kept_and_downloaded(agent, cli, console, client, tmp_path):
    odd = 'out/a "b"; <c>.pt'
    script = f"""mkdir -p out/deep 'res[1]'; echo 1 > '{odd}'; echo 2 > out/deep/m3.pt; echo 3 > 'res[1]/r.txt'
        echo 4 > out/no.txt; echo '{{"run_id": "r", "exit_code": 0, "result_path": "'$PWD'/res[1]"}}' > done.json"""
    outputs = ["out/*.pt", "**/m{param:n}.pt", "plots"]
    one = run(agent, script, outputs=outputs, completion_file="done.json", params={"n": 3})
    assert agent("sii_list_artifacts", experiment_id=one, wait_seconds=0)["state"] == "keeping"
    listing = kept(agent, one)
    assert (paths(listing), listing["notes"]) == ([odd, "out/deep/m3.pt", "res[1]/r.txt"], ["Nothing matches plots."])
    assert listing["files"][0]["sha256"] == hashlib.sha256(b"1\n").hexdigest()
    assert paths(kept(agent, one, path="out/deep")) == ["out/deep/m3.pt"]

    (agent.directory / odd).write_text("overwritten")
    client.force_login(console.user)
    assert "&lt;c&gt;.pt" in (page := client.get(f"/experiments/{one}", {"tab": "artifacts", "file": odd}).text)
    assert "<c>" not in page
    sent = client.get(f"/experiments/{one}/artifacts/file", {"path": odd})
    assert (b"".join(sent), sent["Content-Disposition"]) == (b"1\n", r'attachment; filename="a \"b\"; <c>.pt"')
    cli.on_laptop(console.user).run("experiment", "artifacts", one, "--download", folder := tmp_path / "got")
    assert [(folder / path).read_text() for path in paths(listing)] == ["1\n", "2\n", "3\n"]
    (folder / odd).write_text("mine")
    assert cli.run("experiment", "artifacts", one, "--download", folder, code=None)["code"] == "output_exists"


def test_only_the_runs_own_plain_files_are_kept_within_the_limits(agent, tmp_path, settings):
    settings.ARTIFACT_MB = 1
    sample.write(tmp_path, {"outside/private.txt": "private"})
    sample.write(agent.directory, {"out/stale": "", "out/held/case": ""})
    private_paths.add(agent.directory / "out/held", private_paths.Kind.SECRET)
    script = f"""sleep 0.1; cd out; ln -s {tmp_path}/outside folder; ln -s {tmp_path}/outside/private.txt file
        ln {tmp_path}/outside/private.txt hard; mkfifo pipe; touch good later held/case; truncate -s 2M big
        echo '{{"run_id": "r", "exit_code": 0, "result_path": "{tmp_path}/outside"}}' > ../done.json"""
    one = run(agent, script, outputs=["out", "out/folder/*"], completion_file="done.json")
    later, ended = agent.directory / "out/later", timezone.now().timestamp()
    sample.eventually(lambda: later.touch() or later.stat().st_ctime > ended + keeping.LOCAL_SLACK)
    listing = kept(agent, one)
    assert paths(listing) == ["out/good"]
    assert sorted(listing["notes"]) == [
        "Its result_path was not kept, since it does not lie below the folder in which it ran.",
        "Not kept, since a run may keep 1,000 files and 1 MB: out/big.",
        "Not kept, since they are links or no plain files: out/file, out/folder, out/hard, out/pipe.",
        "Not kept, since they were changed after the run ended: out/later.",
        "Not kept, since they were there before the run started: out/stale.",
        "Nothing matches out/folder/*.",
    ]
    assert "below the job's directory" in agent.shell("true", "x", outputs=["../*"])["error"]


def test_a_large_file_is_streamed_and_a_failed_copy_is_tried_again(agent, monkeypatch):
    one = run(agent, "truncate -s 32M big", outputs=["big"])
    with monkeypatch.context() as patch:
        patch.setattr(transfers, "fetch", lambda *_: (_ for _ in ()).throw(OSError("The link dropped")))
        assert "will be tried again: The link dropped" in kept(agent, one, wait_seconds=0)["notes"][0]
    Artifacts.objects.update(due_at=timezone.now())
    tracemalloc.start()
    keeping.keep_due()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (kept(agent, one)["bytes"], kept(agent, one)["notes"], peak < 2**23) == (2**25, [], True)


def test_a_file_that_changes_on_its_way_is_not_stored(home, tmp_path):
    sample.write(tmp_path, {"a": "new", "b": "same"})
    files = {
        name: [hashlib.sha256(text).hexdigest(), 0o644, len(text)] for name, text in (("a", b"old"), ("b", b"same"))
    }
    assert list(transfers.fetch("local", str(tmp_path), files)) == ["b"]
    assert [path.name for path in evidence.files()] == [files["b"][0]]


def test_an_artifact_is_an_input_only_within_its_project(agent, api, sandboxed, console, campaign_driver):
    one = run(agent, "mkdir out; echo weights > out/w", outputs=["out"])
    inputs = {"model": f"artifact:{one}/out"}
    spoiler = agent.shell("cd {input:model}; cat w; chmod +w w; echo spoilt > w", "a", inputs=inputs)
    assert agent.ended(spoiler)["log_tail"] == "weights\n"
    assert (
        agent.ended(agent.shell("cat $M/w", "b", inputs=inputs, env={"M": "{input:model}"}))["log_tail"] == "weights\n"
    )
    assert "It has: out/w." in agent.shell("true", "c", inputs={"m": f"artifact:{one}/typo"})["error"]
    assert agent.shell("true", "c", inputs={"m": "missing.csv"})["code"] == "invalid_input"
    assert agent.shell("true", "c", inputs={"m": str(campaign_driver.repo)})["code"] == "path_not_allowed"

    campaign_driver.start(input={"w": f"artifact:{one}/out/w"})
    assert Campaign.objects.get().plan.inputs["w"].sha256 == hashlib.sha256(b"weights\n").hexdigest()

    project = organise.create_project(console, ProjectArguments(name="Other"))
    session = organise.create_session(console, project, SessionArguments(title="Other"))
    refused = api.post("/api/experiments", {"args": ["true"], "inputs": inputs, "session": session.id})
    assert refused.json()["code"] == "experiment_not_found"


def test_clean_spares_code_and_artifacts_until_their_time_is_up(agent, api, settings, monkeypatch):
    sample.write(agent.directory, {"t.sh": "echo weights > w"})
    one = run(agent, "sh t.sh", outputs=["w"])
    clean.clean(timedelta(), dry_run=False)  # before they are kept
    sample.write(agent.directory, {"t.sh": "echo edited"})
    run(agent, "true", "next")
    [file] = kept(agent, one)["files"]
    clean.clean(timedelta(), dry_run=False)
    assert evidence.read(file["sha256"]) == b"weights\n"
    assert api.get(f"/api/experiments/{one}/code").status_code == 200

    settings.ARTIFACT_DAYS = 30
    assert "artifacts" not in [found.kind for found in clean.clean(timedelta(), dry_run=True).removed]
    Experiment.objects.update(ended_at=timezone.now() - timedelta(days=31))
    clean.clean(timedelta(), dry_run=False), clean.clean(timedelta(), dry_run=False)
    assert "keeps artifacts for 30 days" in kept(agent, one)["notes"][0]
    assert file["sha256"] not in [path.name for path in evidence.files()]
    assert api.get(f"/api/experiments/{one}/code").status_code == 200
