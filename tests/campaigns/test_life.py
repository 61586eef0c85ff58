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

from apps.campaigns import access, advance, drift, status
from apps.campaigns.models import Campaign
from apps.errors import Conflict, Invalid, Outage
from apps.ledger.models import Event, Evidence
from tests import sample
from tests.bench import outcome


def age(bench, seconds):
    Campaign.objects.filter(pk=bench.id).update(created_at=F("created_at") - timedelta(seconds=seconds))


def test_only_a_challenger_that_wins_head_to_head_replaces_the_best(bench):
    bench.start()
    seen = [(r.selection.outcome, r.best.round) for r in (bench.edit(score).round() for score in (5, 7, 5, 3, 20))]
    assert seen == [
        ("first_pass", 1),
        ("best_not_beaten", 1),
        ("same_as_best", 1),
        ("won_head_to_head", 4),
        ("not_passed", 4),
    ]
    assert "SCORE = 3" in Path(bench.status().best.path, "solver.py").read_text()


def test_files_are_laid_over_the_best(bench):
    sample.write(bench.repo, {"lib/a.py": "A = 0", "lib/old.py": ""})
    bench.start(include=["solver.py", "lib"])
    bench.round(files={"solver.py": sample.solver("5 - __import__('lib.a').a.A"), "lib/old.py": None})
    reply = bench.round(files={"lib/a.py": "A = 3"})
    assert reply.assessment.score == 2
    assert [path.name for path in Path(reply.best.path, "lib").iterdir()] == ["a.py"]
    for path, cause in {
        "other.py": "not among",
        "../x": "relative",
        "lib/a.py/b": "both a file",
        "lib/x.pyc": "skip",
    }.items():
        with pytest.raises(Invalid, match=cause):
            bench.submit(files={path: ""})


def test_a_candidate_may_delete_a_declared_file_but_not_all_of_them(bench):
    (old := bench.repo / "old.py").touch()
    bench.start(include=["solver.py", "old.py"])
    with pytest.raises(Invalid, match="cannot be read"):
        bench.submit(candidate=str(bench.protocol))
    old.unlink()
    assert bench.submit().changes == {"old.py": None}


def test_the_final_needs_a_round_and_a_reason_and_is_given_once(bench):
    with pytest.raises(Conflict, match="at least one round"):
        bench.start().final()
    bench.edit(20).round()
    with pytest.raises(Invalid, match="reason"):
        bench.final(reason="")
    reply = bench.final()
    assert (*outcome(reply), reply.state, bench.steps(reply)) == ("FAIL", "no_improvement", "completed", [])
    for again in (bench.final, bench.round, bench.check):
        with pytest.raises(Conflict, match="given once"):
            again()
    assert bench.status().elapsed_seconds == reply.elapsed_seconds


def test_exact_needs_all_its_rounds_and_allows_no_more(bench):
    bench.start(rounds=2, round_mode="exact").round()
    with pytest.raises(Conflict, match="exactly 2 rounds"):
        bench.final()
    assert bench.round().next_action == "final"
    with pytest.raises(Conflict, match="All 2 rounds"):
        bench.round()
    assert bench.final(reason="").state == "completed"


def test_rounds_never_eat_the_finals_reserve(bench):
    bench.start(max_minutes=10, evaluation_timeout_seconds=200).edit(5)
    age(bench, 350)
    attempt = bench.submit()
    assert 40 < attempt.facts.time_limit <= 50
    bench.finish(attempt)
    age(bench, 60)
    with pytest.raises(Conflict, match="final's reserve"):
        bench.round()
    age(bench, 1000)
    assert (bench.status().remaining_seconds, bench.status().next_action) == (0, "final")
    reply = bench.final()
    assert reply.assessment.verdict == "PASS"
    assert "after the campaign's time" in " ".join(reply.assessment.warnings)


def test_a_late_final_is_no_dead_end_even_without_a_reserve(bench):
    bench.start(max_minutes=10, final_reserve_seconds=0).edit(5).round()
    age(bench, 1000)
    assert bench.final().assessment.verdict == "PASS"


@pytest.mark.parametrize("mode", ["exact", "up_to"])
def test_time_stops_for_a_campaign_that_can_have_no_final(bench, mode):
    age(bench.start(max_minutes=10, round_mode=mode), 1000)
    assert (bench.status().next_action, bench.status().elapsed_seconds) == ("start_new", 600)


def test_one_attempt_is_pending_at_a_time_and_a_replay_gives_the_same_one(bench):
    attempt = bench.start().submit(request_id="a", hypothesis="h")
    assert bench.status().pending.attempt_id == attempt.id
    with pytest.raises(Conflict, match="still pending"):
        bench.submit()
    with pytest.raises(Conflict, match="other arguments"):
        bench.submit(request_id="a", hypothesis="other")
    bench.finish(attempt)
    bench.edit(1).round()
    replayed = bench.round(request_id="a", hypothesis="h")
    assert (replayed.attempt_id, replayed.assessment.verdict, replayed.completed_rounds) == (attempt.id, "FAIL", 2)


def test_an_inconclusive_attempt_blocks_stays_on_record_and_uses_no_round(bench):
    with pytest.raises(Conflict, match="nothing to resume"):
        bench.start().resume()
    assert bench.edit(1, "sys.exit(1)").round().next_action == "resume"
    with pytest.raises(Conflict, match="blocked"):
        bench.round()
    assert bench.resume(reason="a typo").state == "active"
    reply = bench.edit(1).round()
    assert (reply.completed_rounds, reply.best.round) == (1, 1)
    first, second = json.loads((bench.directory / "summary.json").read_text())["attempts"]
    assert (first["folder"], first["resume_reason"], second["folder"]) == ("rounds/001-try-1", "a typo", "rounds/001")


def test_a_resumed_final_keeps_its_pairs_and_ends_the_search(bench, tmp_path):
    witness = tmp_path / "witness"
    flaky = f"""
        open({str(witness)!r}, "a").write("x")
        assert os.path.getsize({str(witness)!r}) != 14
    """
    bench.start(repetitions=None, max_pairs=10, measure_command="{python} {protocol}/measure.py {result}")
    bench.edit(5, measuring=flaky).round()
    first = bench.final()
    assert (*outcome(first), first.assessment.pairs) == ("INCONCLUSIVE", "nonzero_exit", 3)
    assert bench.resume().next_action == "final"
    with pytest.raises(Conflict, match="search is over"):
        bench.round()
    second = bench.final(reason="")
    assert (second.assessment.verdict, second.assessment.tries, second.assessment.pairs) == ("PASS", 2, 10)
    assert len(witness.read_text()) == 10 + 4 + 7


def test_a_resumed_final_meets_the_seed_that_it_failed_on_again(bench, tmp_path):
    bench.start(repetitions=3).edit(5, measuring=f"assert not os.path.exists({str(tmp_path / 'broken')!r})").round()
    (tmp_path / "broken").touch()
    failed = [bench.steps(bench.final())[-1], bench.resume() and bench.steps(bench.final(reason=""))[-1]]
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
def test_drift_shows_its_cause_and_no_score_and_cannot_be_resumed(bench, cause):
    bench.start().edit(5).round()
    DRIFTS[cause](bench.directory)
    reply = bench.status()
    assert (reply.state, reply.assessment, reply.next_action) == ("blocked", None, "start_new")
    assert cause in reply.blocked_reason
    bench.reconcile()
    assert "improvement_pct" not in (bench.directory / "summary.json").read_text()
    for action in (bench.resume, bench.round, bench.final):
        with pytest.raises(Conflict, match="Drift"):
            action()


def test_a_finished_campaign_shows_no_score_anywhere_while_it_has_drifted(bench, api):
    def claims():
        confirmed = api.get(f"/api/campaigns/{bench.id}/export").json()["confirmed"]
        return confirmed, api.get("/api/campaigns").json()["results"][0]["finalVerdict"]

    bench.start().edit(5).round(), bench.final()
    (extra := bench.directory / "frozen/protocol/extra.py").touch()
    assert claims() == (False, None)
    extra.unlink()
    assert claims() == (True, "PASS")


def test_drift_during_an_attempt_spoils_it(bench):
    attempt = bench.start().edit(5).submit()
    (bench.directory / "frozen/protocol/extra.py").touch()
    reply = bench.finish(attempt)
    assert (*outcome(reply), reply.best.kind) == ("INCONCLUSIVE", "drift", "baseline")


@pytest.mark.parametrize(("module", "reader"), [(drift, "hash_file"), (os, "listdir")], ids=["file", "folder"])
def test_frozen_files_that_cannot_be_read_for_a_while_are_no_drift(bench, module, reader):
    real = getattr(module, reader)

    def read(path):
        if str(path).startswith(str(bench.directory / "frozen")):
            raise OSError(errno.EIO, "Input/output error")
        return real(path)

    def failing():
        return mock.patch.object(module, reader, read)

    bench.start().edit(5)
    (bench.directory / "plan.json").touch()  # so that even the status hashes again
    with failing():
        assert bench.status().state == "active"
        with pytest.raises(Outage, match="Input/output error"):
            bench.submit()
    attempt = bench.submit()
    with failing(), pytest.raises(Outage):
        sample.eventually(lambda: advance.advance(attempt.id) or not bench.campaign.pending())
    assert outcome(bench.finish(attempt)) == ("PASS", "gate_met")


def test_a_changed_input_is_refused_before_and_caught_after(bench, tmp_path):
    data = tmp_path / "data" / "part"
    sample.write(tmp_path, {"data/part": "1"})
    bench.start(input=[f"data={data.parent}"], quality_command="{python} {protocol}/quality.py {result} {input:data}")
    data.write_text("2")
    with pytest.raises(Conflict, match="input data has changed"):
        bench.round()
    data.write_text("1")
    assert outcome(bench.edit(1, f"open({str(data)!r}, 'w').write('3')").round()) == ("INCONCLUSIVE", "input_changed")


def test_the_folder_is_a_copy_that_is_rebuilt_and_never_obeyed(bench):
    reply = bench.start().edit(5).round(usage={"input_tokens": 7, "output_tokens": 1})
    observation = Path(reply.assessment.evidence.path)
    assert hashlib.sha256(observation.read_bytes()).hexdigest() == reply.assessment.evidence.sha256
    (bench.directory / "state.json").write_text('{"state": "completed"}')
    shutil.rmtree(bench.directory / "rounds")
    assert (bench.status().state, observation.exists()) == ("active", False)  # reading it changes nothing
    status.write_folder(bench.campaign)
    assert bench.status().state == json.loads((bench.directory / "state.json").read_text())["state"] == "active"
    assert {path.name for path in observation.parent.iterdir()} == {
        "candidate",
        "execution.json",
        "observation.json",
        "steps",
    }
    (observation.parent / "candidate/solver.py").write_text(sample.solver(1))
    assert bench.final().assessment.score == 5
    usage = [attempt["usage"] for attempt in json.loads((bench.directory / "summary.json").read_text())["attempts"]]
    assert usage == [{"input_tokens": 7, "output_tokens": 1, "cached_input_tokens": None}, None]


def test_a_one_file_change_stores_that_file_and_an_edit_to_a_copy_harms_nothing(bench, home):
    sample.write(bench.repo, {"big.txt": "x" * 1_000_000})
    bench.start(include=["."])
    before = sum(Evidence.objects.values_list("size", flat=True))
    copy = Path(bench.edit(5).round().best.path, "big.txt")
    assert sum(Evidence.objects.values_list("size", flat=True)) - before < 20_000
    assert copy.stat().st_nlink == 2
    assert list((home / "runner/stages").iterdir()) == []
    copy.write_text("edited in place")
    reply = bench.edit(4).round()
    assert (reply.state, Path(reply.best.path, "big.txt").stat().st_size) == ("active", 1_000_000)


def test_a_moved_folder_takes_its_campaign_along_and_a_copy_does_not(bench):
    bench.start()
    shutil.copytree(bench.directory, bench.folder / "copy")
    with pytest.raises(Conflict, match="is a copy"):
        access.campaign_in(bench.caller, bench.folder / "copy")
    bench.directory.rename(bench.folder / "moved")
    assert "is gone" in bench.status().warnings[0]
    with pytest.raises(Conflict, match="is gone"):
        bench.round()
    access.campaign_in(bench.caller, bench.folder / "moved")
    assert bench.edit(5).round().best.path == str(bench.folder / "moved/rounds/001/candidate")


def test_a_plan_from_a_later_release_has_a_status_but_no_rounds(bench):
    bench.start().edit(5).round()
    Campaign.objects.update(plan_json={**bench.campaign.plan_json, "rules_version": 99, "unheard_of": 1})
    assert bench.status().assessment.verdict == "PASS"
    with pytest.raises(Conflict, match="newer release"):
        bench.round()


def test_each_change_leaves_an_event(bench):
    bench.start().edit(1, "sys.exit(1)").round()
    bench.resume()
    events = Event.objects.filter(subject=bench.id).exclude(kind__startswith="execution").order_by("id")
    assert [(event.kind, event.actor) for event in events] == [
        ("campaign.started", "admin"),
        ("attempt.submitted", "admin"),
        ("attempt.settled", ""),
        ("campaign.resumed", "admin"),
    ]
