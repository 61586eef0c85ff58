"""Whatever dies, and wherever, no step runs twice and no verdict is made up."""

import errno
import io
import json
import os
import signal
import sys
import tarfile
from datetime import timedelta
from unittest import mock

import pytest
from django.db.models import F
from django.utils import timezone

from apps.campaigns import status
from apps.campaigns.attempts import advance, blocks, resume
from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.rules.measuring import sampling
from apps.campaigns.storage import export, folder
from apps.campaigns.storage.verify import verify
from apps.errors import Conflict
from apps.ledger import leases, queue
from apps.ledger.models import Event
from apps.runners.daemon.runner import Runner
from apps.runners.models import Execution
from apps.runners.running import executions, supervisor
from tests import sample
from tests.campaign_driver import outcome


def run_one_block(attempt):
    advance.advance(attempt.id)
    sample.eventually(lambda: not (supervisor.watch_once() or Execution.objects.filter(state__in=Execution.LIVE)))


def recover(campaign_driver):
    resume.recover(campaign_driver.caller, campaign_driver.campaign)
    return campaign_driver.status()


class Killed(BaseException):
    pass


@pytest.mark.parametrize("after_starting", [False, True])
def test_a_worker_that_dies_while_launching_is_carried_on(campaign_driver, tmp_path, monkeypatch, after_starting):
    witness, really_start = tmp_path / "witness", Runner.start
    attempt = campaign_driver.start().edit(5, f"open({str(witness)!r}, 'a').write(sys.argv[1] + '\\n')").submit()

    def dying(*arguments):
        if after_starting:
            really_start(*arguments)
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        patch.setattr(Runner, "start", dying)
        advance.advance(attempt.id)
    assert outcome(campaign_driver.finish(attempt)) == ("PASS", "gate_met")
    assert len(witness.read_text().splitlines()) == 2  # quality, and one pair


def test_the_same_message_twice_or_late_changes_nothing(campaign_driver):
    attempt = campaign_driver.start().edit(5).submit()
    with advance.holding(attempt.id):
        advance.advance(attempt.id)
        assert not Execution.objects.exists()
    campaign_driver.finish(attempt)
    count = Event.objects.count()
    advance.advance(attempt.id), advance.wake(attempt.id), advance.advance("att_unknown")
    assert (Event.objects.count(), campaign_driver.status().completed_rounds) == (count, 1)


def test_the_scan_finds_what_is_due(campaign_driver, monkeypatch):
    attempt, enqueued = campaign_driver.start().submit(), []
    monkeypatch.setattr(queue, "enqueue", lambda task, row: enqueued.append(row))
    advance.scan()
    Attempt.objects.update(due_at=timezone.now() + timedelta(seconds=5))
    advance.scan()
    assert enqueued == [attempt.id]
    run_one_block(attempt)
    assert enqueued == [attempt.id] * 2  # the end of a block wakes its owner, once


def test_a_late_heartbeat_cannot_touch_a_settled_attempt(campaign_driver):
    attempt = campaign_driver.start().edit(5).submit()
    with leases.hold(Attempt.objects.filter(pk=attempt.id, verdict="")) as stale:
        Attempt.objects.update(lease_until=timezone.now())
        reply = campaign_driver.finish(attempt)
        with pytest.raises(leases.LeaseLost):
            stale.update(due_at=timezone.now())
        with pytest.raises(leases.LeaseLost):
            advance.step(attempt.id, stale)
    assert (campaign_driver.status().assessment, campaign_driver.status().completed_rounds) == (reply.assessment, 1)
    assert Attempt.objects.values_list("due_at", "lease_until").get() == (None, None)


def test_recover_settles_from_records_that_suffice(campaign_driver):
    attempt = campaign_driver.start().edit(5).submit()
    run_one_block(attempt), run_one_block(attempt)
    assert campaign_driver.status().next_action == "recover"
    assert outcome(recover(campaign_driver)) == ("PASS", "gate_met")


def test_recover_launches_nothing(campaign_driver):
    run_one_block(campaign_driver.start().edit(5).submit())
    reply = recover(campaign_driver)
    assert (*outcome(reply), reply.state, Execution.objects.count()) == ("INCONCLUSIVE", "interrupted", "blocked", 1)
    assert campaign_driver.resume().state == "active"


def test_a_lost_block_leaves_clean_up_unknown(campaign_driver, home, tmp_path):
    told = tmp_path / "pid"
    attempt = (
        campaign_driver.start().edit(5, f"open({str(told)!r}, 'w').write(str(os.getpid())); time.sleep(600)").submit()
    )
    advance.advance(attempt.id)
    step = int(sample.eventually(lambda: told.exists() and told.read_text()))
    assert recover(campaign_driver).pending.step == "quality-candidate"
    os.kill(int((home / f"runner/executions/{attempt.id}-001/claimed").read_text()), signal.SIGKILL)
    reply = sample.eventually(lambda: (reply := recover(campaign_driver)).assessment and reply)
    os.kill(step, signal.SIGKILL)
    assert outcome(reply) == ("INCONCLUSIVE", "execution_lost")
    assert "Clean-up is unknown: check" in reply.blocked_reason
    with pytest.raises(Conflict, match="--confirm-cleanup"):
        campaign_driver.resume()
    assert campaign_driver.resume(confirm_cleanup=True).state == "active"


def test_a_cancelled_execution_is_inconclusive(campaign_driver):
    attempt = campaign_driver.start().edit(5, "time.sleep(600)").submit()
    advance.advance(attempt.id)
    executions.cancel(campaign_driver.caller, blocks.executions_of(attempt).get())
    assert outcome(campaign_driver.finish(attempt)) == ("INCONCLUSIVE", "cancelled")


@pytest.mark.parametrize(("owner", "name"), [(sampling, "decide"), (Runner, "start")])
def test_an_exception_of_ours_is_recorded_and_is_not_the_candidates_failure(campaign_driver, monkeypatch, owner, name):
    attempt = campaign_driver.start(on_crash="fail").edit(5).submit()
    monkeypatch.setattr(owner, name, lambda *arguments: 1 / 0)
    reply = campaign_driver.finish(attempt)
    assert outcome(reply) == ("INCONCLUSIVE", "ZeroDivisionError: division by zero")
    record = json.loads((campaign_driver.directory / "rounds/001-try-1/coordinator-error.json").read_text())
    assert (record["type"], reply.completed_rounds) == ("ZeroDivisionError", 0)
    assert not Execution.objects.filter(state__in=Execution.LIVE)


def test_an_exception_after_a_block_has_started_costs_nothing(campaign_driver, monkeypatch):
    attempt, really_start = campaign_driver.start().edit(5).submit(), Runner.start
    monkeypatch.setattr(Runner, "start", lambda *arguments: really_start(*arguments) or 1 / 0)
    assert outcome(campaign_driver.finish(attempt)) == ("PASS", "gate_met")


def test_damaged_evidence_is_never_measured(campaign_driver, home):
    attempt = campaign_driver.start().edit(5).submit()
    sha256 = attempt.changes["solver.py"][0]
    (home / "evidence" / sha256[:2] / sha256).write_text(sample.solver(1))
    reply = campaign_driver.finish(attempt)
    assert outcome(reply) == ("INCONCLUSIVE", "runner_error")
    assert "no longer match" in reply.assessment.message


@pytest.mark.parametrize(("damage", "verdict"), [("exit.json", "PASS"), ("3.result", "INCONCLUSIVE")])
def test_a_damaged_record_jams_nothing(campaign_driver, home, damage, verdict):
    attempt = campaign_driver.start().edit(5).submit()
    advance.advance(attempt.id)
    records = home / f"runner/executions/{attempt.id}-001"
    sample.eventually((records / "exit.json").exists)
    (records / damage).write_text("") if damage == "exit.json" else (records / damage).unlink()
    supervisor.watch_once()
    assert campaign_driver.finish(attempt).assessment.verdict == verdict
    assert not Execution.objects.filter(state__in=Execution.LIVE)


def test_a_file_name_that_is_no_text_is_stored_as_text(campaign_driver):
    campaign_driver.start(build_command=[sys.executable, "-c", r"open(b'x\xff', 'w')"])
    campaign_driver.edit(5, measuring=r"open(os.fsencode(sys.argv[4]) + b'/x\xff', 'w').write('1')")
    assert "changed the baseline's x?" in campaign_driver.round().assessment.message


def test_a_folder_write_that_a_crash_lost_holds_back_the_reply_until_the_reconciler_makes_it_up(
    campaign_driver, api, tmp_path
):
    attempt = campaign_driver.start().edit(5).submit()
    with mock.patch.object(status, "write_folder"):
        campaign_driver.finish(attempt)

    def has_ended():
        return api.post("/api/wait", {"ids": [attempt.id], "waitSeconds": 0}).json()["done"]

    before = (campaign_driver.directory / "summary.json").read_bytes()
    assert api.get(f"/api/campaigns/{campaign_driver.id}").json()["completedRounds"] == 1
    with tarfile.open(fileobj=io.BytesIO(b"".join(export.archive(campaign_driver.campaign)[1]))) as archive:
        assert len(archive.getnames()) == len(set(archive.getnames()))
        archive.extractall(tmp_path)
    assert (
        verify(tmp_path / campaign_driver.id).problems,
        (tmp_path / campaign_driver.id / "rounds/001").is_dir(),
    ) == ([], True)
    assert (has_ended(), (campaign_driver.directory / "summary.json").read_bytes()) == (False, before)
    assert not (campaign_driver.directory / "rounds/001").exists()

    with mock.patch("apps.ledger.pubsub.Subscription.wait", side_effect=lambda seconds: campaign_driver.reconcile()):
        status.wait_briefly(campaign_driver.campaign, 20)
    assert (has_ended(), verify(campaign_driver.directory).problems) == (True, [])
    assert ((campaign_driver.directory / "rounds/001").is_dir(), Campaign.objects.get().folder_due_at) == (True, None)


def test_a_folder_that_cannot_be_written_is_a_warning_and_is_tried_again(campaign_driver):
    campaign_driver.start().edit(5)
    with mock.patch.object(folder, "write_records", side_effect=OSError(errno.ENOSPC, "No space left on device")):
        assert "No space left" in campaign_driver.round().warnings[-1]
    assert Attempt.objects.get().due_at is None  # so no reply waits for the disk
    Campaign.objects.update(folder_due_at=F("folder_due_at") - status.FOLDER_RETRY)
    campaign_driver.reconcile()
    assert (
        "No space left" in str(campaign_driver.status().warnings),
        (campaign_driver.directory / "rounds/001").is_dir(),
    ) == (False, True)
