"""A campaign from round to round: its budget, its best, blocking, drift and its folder."""

import errno
import hashlib
import json
import os
import shutil
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
from django.db.models import F

from apps.campaigns import access, status
from apps.campaigns.attempts import advance
from apps.campaigns.models import Campaign
from apps.campaigns.storage import drift
from apps.errors import Conflict, Invalid, Outage
from apps.ledger.models import Event, Evidence
from tests import sample
from tests.campaign_driver import outcome


def age(campaign_driver, seconds):
    Campaign.objects.filter(pk=campaign_driver.id).update(created_at=F("created_at") - timedelta(seconds=seconds))


def test_only_a_challenger_that_wins_head_to_head_replaces_the_best(campaign_driver):
    campaign_driver.start()
    seen = [
        (r.selection.outcome, r.best.round) for r in (campaign_driver.edit(score).round() for score in (5, 7, 5, 3, 20))
    ]
    assert seen == [
        ("first_pass", 1),
        ("best_not_beaten", 1),
        ("same_as_best", 1),
        ("won_head_to_head", 4),
        ("not_passed", 4),
    ]
    assert "SCORE = 3" in Path(campaign_driver.status().best.path, "solver.py").read_text()


def test_files_are_laid_over_the_best(campaign_driver):
    sample.write(campaign_driver.repo, {"lib/a.py": "A = 0", "lib/old.py": ""})
    campaign_driver.start(include=["solver.py", "lib"])
    campaign_driver.round(files={"solver.py": sample.solver("5 - __import__('lib.a').a.A"), "lib/old.py": None})
    reply = campaign_driver.round(files={"lib/a.py": "A = 3"})
    assert reply.assessment.score == 2
    assert [path.name for path in Path(reply.best.path, "lib").iterdir()] == ["a.py"]
    for path, cause in {
        "other.py": "not among",
        "../x": "relative",
        "lib/a.py/b": "both a file",
        "lib/x.pyc": "skip",
    }.items():
        with pytest.raises(Invalid, match=cause):
            campaign_driver.submit(files={path: ""})


def test_a_candidate_may_delete_a_declared_file_but_not_all_of_them(campaign_driver):
    (old := campaign_driver.repo / "old.py").touch()
    campaign_driver.start(include=["solver.py", "old.py"])
    with pytest.raises(Invalid, match="cannot be read"):
        campaign_driver.submit(candidate=str(campaign_driver.protocol))
    old.unlink()
    assert campaign_driver.submit().changes == {"old.py": None}


def test_the_final_needs_a_round_and_a_reason_and_is_given_once(campaign_driver):
    with pytest.raises(Conflict, match="at least one round"):
        campaign_driver.start().final()
    campaign_driver.edit(20).round()
    with pytest.raises(Invalid, match="reason"):
        campaign_driver.final(reason="")
    reply = campaign_driver.final()
    assert (*outcome(reply), reply.state, campaign_driver.steps(reply)) == ("FAIL", "no_improvement", "completed", [])
    for again in (campaign_driver.final, campaign_driver.round, campaign_driver.check):
        with pytest.raises(Conflict, match="given once"):
            again()
    assert campaign_driver.status().elapsed_seconds == reply.elapsed_seconds


def test_exact_needs_all_its_rounds_and_allows_no_more(campaign_driver):
    campaign_driver.start(rounds=2, round_mode="exact").round()
    with pytest.raises(Conflict, match="exactly 2 rounds"):
        campaign_driver.final()
    assert campaign_driver.round().next_action == "final"
    with pytest.raises(Conflict, match="All 2 rounds"):
        campaign_driver.round()
    assert campaign_driver.final(reason="").state == "completed"


def test_rounds_never_eat_the_finals_reserve(campaign_driver):
    campaign_driver.start(max_minutes=10, evaluation_timeout_seconds=200).edit(5)
    age(campaign_driver, 350)
    attempt = campaign_driver.submit()
    assert 40 < attempt.facts.time_limit <= 50
    campaign_driver.finish(attempt)
    age(campaign_driver, 60)
    with pytest.raises(Conflict, match="final's reserve"):
        campaign_driver.round()
    age(campaign_driver, 1000)
    assert (campaign_driver.status().remaining_seconds, campaign_driver.status().next_action) == (0, "final")
    reply = campaign_driver.final()
    assert reply.assessment.verdict == "PASS"
    assert "after the campaign's time" in " ".join(reply.assessment.warnings)


def test_a_late_final_is_no_dead_end_even_without_a_reserve(campaign_driver):
    campaign_driver.start(max_minutes=10, final_reserve_seconds=0).edit(5).round()
    age(campaign_driver, 1000)
    assert campaign_driver.final().assessment.verdict == "PASS"


@pytest.mark.parametrize("mode", ["exact", "up_to"])
def test_time_stops_for_a_campaign_that_can_have_no_final(campaign_driver, mode):
    age(campaign_driver.start(max_minutes=10, round_mode=mode), 1000)
    assert (campaign_driver.status().next_action, campaign_driver.status().elapsed_seconds) == ("start_new", 600)


def test_the_final_waits_for_what_is_pending_and_a_replay_gives_the_same_one(campaign_driver):
    attempt = campaign_driver.start().submit(request_id="a", hypothesis="h")
    assert campaign_driver.status().pending.attempt_id == attempt.id
    with pytest.raises(Conflict, match="still pending"):
        campaign_driver.final()
    with pytest.raises(Conflict, match="other arguments"):
        campaign_driver.submit(request_id="a", hypothesis="other")
    campaign_driver.finish(attempt)
    campaign_driver.edit(1).round()
    replayed = campaign_driver.round(request_id="a", hypothesis="h")
    assert (replayed.attempt_id, replayed.assessment.verdict, replayed.completed_rounds) == (attempt.id, "FAIL", 2)


def test_an_inconclusive_attempt_blocks_stays_on_record_and_uses_no_round(campaign_driver):
    with pytest.raises(Conflict, match="nothing to resume"):
        campaign_driver.start().resume()
    assert campaign_driver.edit(1, "sys.exit(1)").round().next_action == "resume"
    with pytest.raises(Conflict, match="blocked"):
        campaign_driver.round()
    assert campaign_driver.resume(reason="a typo").state == "active"
    reply = campaign_driver.edit(1).round()
    assert (reply.completed_rounds, reply.best.round) == (1, 1)
    first, second = json.loads((campaign_driver.directory / "summary.json").read_text())["attempts"]
    assert (first["folder"], first["resume_reason"], second["folder"]) == ("rounds/001-try-1", "a typo", "rounds/001")


def test_a_resumed_final_keeps_its_pairs_and_ends_the_search(campaign_driver, tmp_path):
    witness = tmp_path / "witness"
    flaky = f"""
        open({str(witness)!r}, "a").write("x")
        assert os.path.getsize({str(witness)!r}) != 14
    """
    campaign_driver.start(repetitions=None, max_pairs=10, measure_command="{python} {protocol}/measure.py {result}")
    campaign_driver.edit(5, measuring=flaky).round()
    first = campaign_driver.final()
    assert (*outcome(first), first.assessment.pairs) == ("INCONCLUSIVE", "nonzero_exit", 3)
    assert campaign_driver.resume().next_action == "final"
    with pytest.raises(Conflict, match="search is over"):
        campaign_driver.round()
    second = campaign_driver.final(reason="")
    assert (second.assessment.verdict, second.assessment.tries, second.assessment.pairs) == ("PASS", 2, 10)
    assert len(witness.read_text()) == 10 + 4 + 7


def test_a_resumed_final_meets_the_seed_that_it_failed_on_again(campaign_driver, tmp_path):
    campaign_driver.start(repetitions=3).edit(
        5, measuring=f"assert not os.path.exists({str(tmp_path / 'broken')!r})"
    ).round()
    (tmp_path / "broken").touch()
    failed = [
        campaign_driver.steps(campaign_driver.final())[-1],
        campaign_driver.resume() and campaign_driver.steps(campaign_driver.final(reason=""))[-1],
    ]
    first, second = (step.execution.block["steps"][step.index]["label"] for step in failed)
    assert (first, failed[0].execution_id != failed[1].execution_id) == (second, True)


DRIFTS = {
    "frozen/protocol/measure.py was changed": lambda d: (d / "frozen/protocol/measure.py").write_text(""),
    "frozen/protocol/extra.py was added": lambda d: (d / "frozen/protocol/extra.py").touch(),
    "frozen/baseline/solver.py was removed": lambda d: (d / "frozen/baseline/solver.py").unlink(),
    "permissions of frozen/baseline/solver.py": lambda d: (d / "frozen/baseline/solver.py").chmod(0o777),
    "plan.json was changed": lambda d: (d / "plan.json").write_text("{}"),
}


@pytest.mark.parametrize("cause", DRIFTS)
def test_drift_shows_its_cause_and_no_score_and_cannot_be_resumed(campaign_driver, cause):
    campaign_driver.start().edit(5).round()
    DRIFTS[cause](campaign_driver.directory)
    reply = campaign_driver.status()
    assert (reply.state, reply.assessment, reply.next_action) == ("blocked", None, "start_new")
    assert cause in reply.blocked_reason
    campaign_driver.reconcile()
    assert "improvement_pct" not in (campaign_driver.directory / "summary.json").read_text()
    for action in (campaign_driver.resume, campaign_driver.round, campaign_driver.final):
        with pytest.raises(Conflict, match="Drift"):
            action()


def test_a_finished_campaign_shows_no_score_anywhere_while_it_has_drifted(campaign_driver, api):
    def claims():
        confirmed = api.get(f"/api/campaigns/{campaign_driver.id}/export").json()["confirmed"]
        return confirmed, api.get("/api/campaigns").json()["results"][0]["finalVerdict"]

    campaign_driver.start().edit(5).round(), campaign_driver.final()
    (extra := campaign_driver.directory / "frozen/protocol/extra.py").touch()
    assert claims() == (False, None)
    extra.unlink()
    assert claims() == (True, "PASS")


def test_drift_during_an_attempt_spoils_it(campaign_driver):
    attempt = campaign_driver.start().edit(5).submit()
    (campaign_driver.directory / "frozen/protocol/extra.py").touch()
    reply = campaign_driver.finish(attempt)
    assert (*outcome(reply), reply.best.kind) == ("INCONCLUSIVE", "drift", "baseline")


@pytest.mark.parametrize(("module", "reader"), [(drift, "hash_file"), (os, "listdir")], ids=["file", "folder"])
def test_frozen_files_that_cannot_be_read_for_a_while_are_no_drift(campaign_driver, module, reader):
    real = getattr(module, reader)

    def read(path):
        if str(path).startswith(str(campaign_driver.directory / "frozen")):
            raise OSError(errno.EIO, "Input/output error")
        return real(path)

    def failing():
        return mock.patch.object(module, reader, read)

    campaign_driver.start().edit(5)
    (campaign_driver.directory / "plan.json").touch()  # so that even the status hashes again
    with failing():
        assert campaign_driver.status().state == "active"
        with pytest.raises(Outage, match="Input/output error"):
            campaign_driver.submit()
    attempt = campaign_driver.submit()
    with failing(), pytest.raises(Outage):
        sample.eventually(lambda: advance.advance(attempt.id) or not campaign_driver.campaign.pending())
    assert outcome(campaign_driver.finish(attempt)) == ("PASS", "gate_met")


def test_a_changed_input_is_refused_before_and_caught_after(campaign_driver, tmp_path):
    data = tmp_path / "data" / "part"
    sample.write(tmp_path, {"data/part": "1"})
    campaign_driver.start(
        input=[f"data={data.parent}"], quality_command="{python} {protocol}/quality.py {result} {input:data}"
    )
    data.write_text("2")
    with pytest.raises(Conflict, match="input data has changed"):
        campaign_driver.round()
    data.write_text("1")
    assert outcome(campaign_driver.edit(1, f"open({str(data)!r}, 'w').write('3')").round()) == (
        "INCONCLUSIVE",
        "input_changed",
    )


def test_the_folder_is_a_copy_that_is_rebuilt_and_never_obeyed(campaign_driver):
    reply = campaign_driver.start().edit(5).round(usage={"input_tokens": 7, "output_tokens": 1})
    observation = Path(reply.assessment.evidence.path)
    assert hashlib.sha256(observation.read_bytes()).hexdigest() == reply.assessment.evidence.sha256
    (campaign_driver.directory / "state.json").write_text('{"state": "completed"}')
    shutil.rmtree(campaign_driver.directory / "rounds")
    assert (campaign_driver.status().state, observation.exists()) == ("active", False)  # reading it changes nothing
    status.write_folder(campaign_driver.campaign)
    assert (
        campaign_driver.status().state
        == json.loads((campaign_driver.directory / "state.json").read_text())["state"]
        == "active"
    )
    assert {path.name for path in observation.parent.iterdir()} == {
        "candidate",
        "execution.json",
        "observation.json",
        "steps",
    }
    (observation.parent / "candidate/solver.py").write_text(sample.solver(1))
    assert campaign_driver.final().assessment.score == 5
    usage = [
        attempt["usage"] for attempt in json.loads((campaign_driver.directory / "summary.json").read_text())["attempts"]
    ]
    assert usage == [{"input_tokens": 7, "output_tokens": 1, "cached_input_tokens": None}, None]


def test_a_one_file_change_stores_that_file_and_an_edit_to_a_copy_harms_nothing(campaign_driver, home):
    sample.write(campaign_driver.repo, {"big.txt": "x" * 1_000_000})
    campaign_driver.start(include=["."])
    before = sum(Evidence.objects.values_list("size", flat=True))
    copy = Path(campaign_driver.edit(5).round().best.path, "big.txt")
    assert sum(Evidence.objects.values_list("size", flat=True)) - before < 20_000
    assert copy.stat().st_nlink == 2
    assert list((home / "runner/stages").iterdir()) == []
    copy.write_text("edited in place")
    reply = campaign_driver.edit(4).round()
    assert (reply.state, Path(reply.best.path, "big.txt").stat().st_size) == ("active", 1_000_000)


def test_a_moved_folder_takes_its_campaign_along_and_a_copy_does_not(campaign_driver):
    campaign_driver.start()
    shutil.copytree(campaign_driver.directory, campaign_driver.folder / "copy")
    with pytest.raises(Conflict, match="is a copy"):
        access.campaign_in(campaign_driver.caller, campaign_driver.folder / "copy")
    campaign_driver.directory.rename(campaign_driver.folder / "moved")
    assert "is gone" in campaign_driver.status().warnings[0]
    with pytest.raises(Conflict, match="is gone"):
        campaign_driver.round()
    access.campaign_in(campaign_driver.caller, campaign_driver.folder / "moved")
    assert campaign_driver.edit(5).round().best.path == str(campaign_driver.folder / "moved/rounds/001/candidate")


def test_a_plan_from_a_later_release_has_a_status_but_no_rounds(campaign_driver):
    campaign_driver.start().edit(5).round()
    Campaign.objects.update(plan_json={**campaign_driver.campaign.plan_json, "rules_version": 99, "unheard_of": 1})
    assert campaign_driver.status().assessment.verdict == "PASS"
    with pytest.raises(Conflict, match="newer release"):
        campaign_driver.round()


def test_each_change_leaves_an_event(campaign_driver):
    campaign_driver.start().edit(1, "sys.exit(1)").round()
    campaign_driver.resume()
    events = Event.objects.filter(subject=campaign_driver.id).exclude(kind__startswith="execution").order_by("id")
    assert [(event.kind, event.actor) for event in events] == [
        ("campaign.started", "admin"),
        ("attempt.submitted", "admin"),
        ("attempt.settled", ""),
        ("campaign.resumed", "admin"),
    ]
