"""Clean-up, with the cut-off put at this moment: all that was made before it counts as old."""

import fcntl
import io
import json
import os
import tarfile
import threading
from datetime import timedelta
from pathlib import Path

import pytest
from django.db import connection
from django.utils import timezone

from apps.accounts import vault
from apps.agents.models import Task
from apps.campaigns.arguments import AutoArguments, RunArguments
from apps.campaigns.attempts import advance, autopilot, compare
from apps.campaigns.models import Campaign
from apps.campaigns.storage import verify
from apps.errors import Conflict
from apps.experiments import commands
from apps.experiments.arguments import RunArguments as Command
from apps.ledger import evidence
from apps.ledger.models import Event, Evidence
from apps.methods.models import Job
from apps.runners.models import Execution
from sciencediscovery.upkeep.clean import clean
from tests import sample
from tests.access import table
from tests.access.world import a_world  # noqa: F401 - a fixture
from tests.methods.cast import Cast

NOW = timedelta(0)


def removed(report, kind):
    return sorted(one.name for one in report.removed if one.kind == kind)


def stored():
    return {path.name for path in evidence.files()}


def path_of(sha256):
    return next(path for path in evidence.files() if path.name == sha256)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*") if path.name != "upkeep.lock"}


def test_a_lab_with_one_of_everything_loses_only_what_nothing_cites(
    world, campaign_driver, api, client, home, tmp_path
):
    campaign_driver.edit(5).round()
    digest = campaign_driver.final().root_digest
    run = Campaign.objects.get(pk=world.ids["run"])
    sample.eventually(lambda: advance.advance(run.latest_id) or run.attempts.get().verdict)
    command = commands.wait_briefly(Execution.objects.get(pk=world.ids["command"]), 20)
    client.force_login(campaign_driver.caller.user)
    urls = [world.url(route[4:]) for route in table.ROUTES if route.startswith("GET ") and "<" in route]
    urls += [f"{kind}/campaigns/{run.id}{page}" for kind in ("", "/api") for page in ("", "/report", "/evidence")]

    def answers():
        replies = {url: (api if url.startswith("/api") else client).get(url, {"group": "g"}) for url in urls}
        return {url: b"".join(reply) for url, reply in replies.items() if reply.status_code == 200}

    before, kept = answers(), stored()
    assert sum("/evidence" in url or "/artifacts/" in url or "/content" in url for url in before) >= 7
    inner = evidence.store(b"of a refused request")
    orphans = sorted([inner, evidence.store(inner.encode())])
    assert not clean(timedelta(days=1), dry_run=False).removed

    untouched, rehearsal = contents(home), clean(NOW, dry_run=True)
    assert contents(home) == untouched
    report = clean(NOW, dry_run=False)
    assert (report.removed, [one.name for one in report.kept]) == (rehearsal.removed, ["box"])  # which is away
    assert (removed(report, "evidence"), removed(report, "run")) == (orphans, [run.directory])
    assert removed(report, "execution") == [f"local: {command.id}"]
    assert stored() == kept == set(Evidence.objects.values_list("sha256", flat=True))
    assert not list((home / "runs").iterdir())
    assert not clean(NOW, dry_run=False).removed

    after = answers()
    assert after.keys() == before.keys()
    assert b"is gone" not in after[f"/api/campaigns/{run.id}"]
    assert verify.verify(campaign_driver.directory, digest).verified
    with tarfile.open(fileobj=io.BytesIO(after[f"/api/campaigns/{run.id}/evidence"])) as tar:
        tar.extractall(tmp_path)
    assert verify.verify(tmp_path / run.id, run.attempts.get().observation_id).verified


def test_a_citation_counts_wherever_it_is_spelt_out(campaign_driver):
    campaign_driver.start()
    places = ("json", "key", "text", "sealed", "new table", "folder", "deep", "astride")
    of = {place: evidence.store(place.encode()) for place in places}
    # Evidence is read in pieces of 2**18 bytes.
    chain = evidence.store(b"." * (2**18 - 30) + of["astride"].encode() + json.dumps(f"é{of['deep']}").encode())
    data = {"a": [{"b": f"see {of['json']}.json"}], of["key"]: 1, "c": vault.seal([of["sealed"]]), "d": chain}
    Event.objects.create(stream="s", subject=of["text"], kind="k", data=data)
    with connection.cursor() as cursor:
        cursor.execute("CREATE TABLE of_a_later_app (noise BLOB, note TEXT)")
        cursor.execute("INSERT INTO of_a_later_app VALUES (%s, %s)", [b"\xff\0", of["new table"]])
    (campaign_driver.directory / "notes.json").write_text(json.dumps(of["folder"]))
    orphan = evidence.store(b"orphan")
    (draft := path_of(orphan).with_name(".draft-of-a-crash")).write_text("half")
    assert removed(clean(NOW, dry_run=False), "evidence") == [draft.name, orphan]
    assert stored() >= set(of.values())


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_text("{}")], ids=["missing", "changed"])
def test_damaged_evidence_stops_it_since_what_that_cites_is_unknown(home, harm):
    inner = evidence.store(b"a file")
    Event.objects.create(stream="s", subject=(manifest := evidence.store(inner.encode())), kind="k")
    harm(path_of(manifest))
    with pytest.raises(Conflict, match=f"Nothing was removed. Evidence {manifest}"):
        clean(NOW, dry_run=False)
    assert evidence.read(inner) == b"a file"


def store_in_a_batch(content):
    with evidence.batch() as batch:
        batch.add(io.BytesIO(content))


@pytest.mark.parametrize("store", [evidence.store, store_in_a_batch])
def test_old_bytes_that_are_stored_again_after_the_search_are_spared(home, store):
    path, cutoff = path_of(evidence.store(b"old")), timezone.now() - timedelta(days=1)
    os.utime(path, (0, 0))
    assert list(evidence.stored_before(cutoff)) == [path]
    store(b"old")
    assert not evidence.discard(path, cutoff)
    assert (evidence.read(path.name), Evidence.objects.count()) == (b"old", 1)


def test_bytes_that_are_stored_during_their_removal_are_written_anew(home, monkeypatch):
    path, waiting, flock = path_of(evidence.store(b"old")), threading.Event(), fcntl.flock
    writer = threading.Thread(target=store_in_a_batch, args=[b"old"])

    monkeypatch.setattr(evidence, "register", lambda sizes: None)  # another thread has no part in this transaction

    def with_a_writer_behind(file, mode):
        if mode == fcntl.LOCK_SH:
            waiting.set()
        flock(file, mode)
        if mode == fcntl.LOCK_EX:
            writer.start()
            assert waiting.wait(60)

    monkeypatch.setattr(fcntl, "flock", with_a_writer_behind)
    os.utime(path, (0, 0))
    assert evidence.discard(path, timezone.now() - timedelta(days=1))
    writer.join()
    assert evidence.read(path.name) == b"old"


def test_an_autopilots_folder_goes_once_its_task_is_over_and_it_is_only_a_copy(campaign_driver, fake_agents):
    (pilot,) = autopilot.engage(campaign_driver.caller, campaign_driver.start().campaign, AutoArguments(agent="worker"))
    task = pilot.task
    folder = Path(task.directory)
    assert (report := clean(NOW, dry_run=False)).removed == report.kept == []
    fake_agents.turn(task)
    Task.objects.update(state="cancelled", queued_at=None, ended_at=timezone.now())
    task.turns.update(state="stopped")
    (folder / "candidate" / "solver.py").write_text("an edit that was never submitted")
    [kept] = clean(NOW, dry_run=False).kept
    assert (kept.name, kept.reason) == (str(folder), "It holds candidate/solver.py, which is not in the evidence.")
    sample.write(folder, {"candidate/solver.py": sample.solver(), "candidate/__pycache__/solver.pyc": "compiled"})
    assert removed(clean(NOW, dry_run=False), "autopilot") == [str(folder)]
    assert not list(fake_agents.session.workspace.iterdir())


def test_a_runs_folder_stays_while_it_is_pending_or_holds_something_else(campaign_driver):
    attempt = compare.compare(campaign_driver.caller, RunArguments(**table.PAIR, repetitions=1, warmups=0))
    assert (report := clean(NOW, dry_run=False)).removed == report.kept == []
    campaign_driver.id = attempt.campaign_id
    campaign_driver.finish(attempt)
    (campaign_driver.campaign.path / "notes.txt").write_text("mine")
    report = clean(NOW, dry_run=False)
    assert (report.removed, [kept.name for kept in report.kept]) == ([], [campaign_driver.campaign.directory])


def test_a_runner_keeps_what_is_live_lost_or_unknown(campaign_driver, home):
    cast = Cast.create(campaign_driver.caller, "raven-host")
    cast.main.record_host_plan(graph={"nodes": [{"id": "n", "task": "t"}]}, assignments={"n": "specialist_b"})
    job = cast.specialist_b.specialist_step(nodeId="n", instanceId="b", operation="run_python", payload={})["jobId"]
    over = {"runner": "local", "block": {}, "state": "lost", "ended_at": timezone.now()}
    stage = Execution.objects.create(id=f"{job}-001", owner=job, **over).id
    settled, pending = campaign_driver.start().round().attempt_id, campaign_driver.submit().id
    stages = [f"stages/{name}/file" for name in (settled, pending, stage, "of_another_lab")]
    sample.write(home / "runner", dict.fromkeys([*stages, f"executions/{stage}/log"], "12345"))
    assert removed(clean(NOW, dry_run=False), "stage") == [f"local: {settled}"]
    Job.objects.update(state="unknown", ended_at=timezone.now())
    assert [(one.name, one.bytes) for one in clean(NOW, dry_run=False).removed] == [(f"local: {stage}", 5)]
    assert [(home / "runner" / name).exists() for name in stages] == [False, True, False, True]
    assert (home / "runner" / "executions" / stage / "log").exists()


def test_a_remote_runner_is_cleaned_too_and_one_that_is_away_is_named(box, fake_agents):
    command = commands.run(
        fake_agents.caller, fake_agents.session, Command(args=["echo", "said"], runner=box.id, wait_seconds=20)
    )
    assert removed(clean(NOW, dry_run=False), "execution") == [f"{box.name}: {command.id}"]
    assert not clean(NOW, dry_run=False).removed
    assert evidence.read(command.steps.get().stdout_id) == b"said\n"
    type(box).objects.update(state="unreachable", due_at=None)
    assert [kept.name for kept in clean(NOW, dry_run=False).kept] == [box.name]
