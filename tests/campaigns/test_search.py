"""Several rounds at once: the queue, promotion, budgets, parents, and several agents."""

import json
import random
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
from django.db.models import F
from django.test import Client
from django.utils import timezone

from apps.campaigns.arguments import AutoArguments
from apps.campaigns.attempts import autopilot, budget
from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.storage.verify import verify
from apps.errors import Refusal
from apps.runners import transport
from apps.runners.models import Execution
from tests import sample
from tests.campaign_driver import outcome


@pytest.fixture
def search(campaign_driver, monkeypatch):
    """A campaign whose machine takes two attempts at once."""
    machine = transport.machine
    monkeypatch.setattr(transport, "machine", lambda runner: machine(runner) | {"cpus": 2})
    campaign_driver.start = lambda start=campaign_driver.start, **changes: start(shared=True, **changes)
    return campaign_driver


def send(driver, score, *lines, **arguments):
    return driver.submit(files={"solver.py": sample.solver(score, *lines)}, **arguments)


def stages(driver):
    return [attempt.stage for attempt in driver.campaign.pending()]


def refused(action):
    with pytest.raises(Refusal) as refusal:
        action()
    return refusal.value.code


@pytest.mark.parametrize("seed", range(2))
def test_in_whatever_order_they_advance_the_best_wins_and_the_folder_verifies(search, seed):
    order, scores = random.Random(seed), [7, 12, 3, 5, 4]
    order.shuffle(scores)
    search.start(rounds=5)
    attempts = [send(search, score) for score in scores]
    assert stages(search) == ["measuring", "measuring", "queued", "queued", "queued"]
    assert refused(lambda: send(search, 1)) == "rounds_used"

    def advance_one():
        if pending := list(search.campaign.pending()):
            search.advance(order.choice(pending))
        now = stages(search)
        assert now.count("promoting") <= 1
        assert now.count("measuring") <= 2
        return not now

    sample.eventually(advance_one, 300, pause=0.005)
    status = search.status()
    assert (status.best.round, status.completed_rounds) == (attempts[scores.index(3)].number, 5)
    assert search.final().assessment.improvement_pct == pytest.approx(70)
    assert verify(search.directory).problems == []


def test_a_round_is_held_against_the_best_as_it_is_when_it_has_passed(search):
    slow, fast = send(search.start(), 6), send(search, 3)
    assert search.finish(fast).next_action == "round"
    reply = search.finish(slow)
    assert (reply.selection.outcome, reply.best.round) == ("best_not_beaten", 2)
    assert verify(search.directory).verified


def test_a_round_that_waits_behind_a_promotion_is_held_against_its_winner(search):
    fast, slow = send(search.start(), 3), send(search, 6)
    with mock.patch("apps.campaigns.attempts.advance.settle"):  # its worker has not got that far
        sample.eventually(lambda: search.advance(fast) or stages(search) == ["promoting", "measuring"], 60)
    sample.eventually(lambda: search.advance(slow) or stages(search) == ["promoting", "passed"], 60)
    search.finish(fast)
    reply = search.finish(slow)
    assert (reply.selection.outcome, reply.best.round) == ("best_not_beaten", 1)
    assert verify(search.directory).verified


def test_an_inconclusive_round_gives_its_number_back_and_the_others_get_their_verdicts(search):
    search.start(rounds=3)
    crashes = [send(search, 5, f"sys.exit({code})") for code in (3, 4)]
    sound = send(search, 4)
    assert [search.finish(one).assessment.verdict for one in (*crashes, sound)] == ["INCONCLUSIVE"] * 2 + ["PASS"]
    assert refused(lambda: send(search, 2)) == "campaign_blocked"
    search.resume()
    assert not search.campaign.unresumed()
    assert [str(send(search, score)) for score in (2, 1)] == ["Round 1, try 2", "Round 2, try 2"]


def test_a_queued_round_cannot_use_the_finals_reserve(campaign_driver):
    first, queued = send(campaign_driver.start(max_minutes=60), 5), send(campaign_driver, 4)
    Campaign.objects.update(created_at=F("created_at") - timedelta(minutes=50))
    assert outcome(campaign_driver.finish(first)) == ("PASS", "gate_met")
    reply = campaign_driver.finish(queued)
    assert (*outcome(reply), reply.state, reply.next_action) == ("INCONCLUSIVE", "time_used", "active", "final")
    assert not Execution.objects.filter(owner=queued.id)
    assert campaign_driver.final().assessment.verdict == "PASS"
    assert verify(campaign_driver.directory).verified


def test_the_clock_stands_still_only_while_every_round_waits(search):
    attempts, now = [send(search.start(), 5), send(search, 4)], timezone.now()
    for attempt, waited, ended in zip(attempts, (100, 300), (200, 300), strict=True):
        ending = {"queued_seconds": waited, "setup_seconds": 0}
        row = Execution.objects.create(id=attempt.id, owner=attempt.id, block={}, ending=ending)
        Execution.objects.filter(pk=row.pk).update(created_at=now, ended_at=now + timedelta(seconds=ended))
    assert budget.uncounted_waits(search.campaign) == pytest.approx(200)


def test_a_round_builds_on_the_parent_that_it_names(campaign_driver, git):
    git.commit({"notes.txt": "a\n"})
    campaign_driver.start(include=["."])
    campaign_driver.round(files={"solver.py": sample.solver(12), "failed.txt": ""})
    campaign_driver.round(files={"solver.py": sample.solver(5)})
    campaign_driver.edit(4)
    against_head = git("diff")
    sent = [
        campaign_driver.submit(files={"notes.txt": "b"}),
        campaign_driver.submit(files={"notes.txt": "b"}, parent=1),
        campaign_driver.submit(files={"notes.txt": "b"}, parent=0),
        campaign_driver.submit(patch=against_head),
    ]
    assert [(one.parent, list(one.changes)) for one in sent] == [
        (2, ["notes.txt", "solver.py"]),
        (1, ["failed.txt", "notes.txt", "solver.py"]),
        (0, ["notes.txt"]),
        (0, ["solver.py"]),
    ]
    assert refused(lambda: campaign_driver.submit(parent=3)) == "round_not_found"
    assert refused(lambda: campaign_driver.submit(patch=against_head, parent=2)) == "invalid_patch"

    (browser := Client()).force_login(campaign_driver.caller.user)
    page = browser.get(f"/campaigns/{campaign_driver.id}").text
    assert ("diff?against=0&amp;round=2" in page, "Queued behind" in page) == (True, True)
    diff = browser.get(f"/campaigns/{campaign_driver.id}/diff?against=1&round=2").text
    assert ("-SCORE = 12" in diff, "+SCORE = 5" in diff) == (True, True)


def test_an_earlier_rounds_folder_is_a_candidate_for_a_caller_who_may_name_no_other(campaign_driver, api):
    campaign_driver.start(directory=None).edit(5).round()
    for path in (campaign_driver.status().best.path, "rounds/001/candidate"):
        reply = api.post(f"/api/campaigns/{campaign_driver.id}/rounds", {"candidate": path, "again": True}).json()
        attempt = Attempt.objects.get(pk=reply["attemptId"])
        assert (attempt.parent, attempt.changes) == (1, campaign_driver.campaign.best.changes)
    reply = api.post(f"/api/campaigns/{campaign_driver.id}/rounds", {"candidate": "rounds/../frozen/baseline"})
    assert reply.status_code == 400


def test_the_final_measures_any_round_that_passed(campaign_driver):
    campaign_driver.start()
    for score in (5, 6, 12):
        campaign_driver.edit(score).round()
    assert refused(lambda: campaign_driver.final(round=3)) == "round_not_passed"
    final = campaign_driver.final(round=2)
    assert (final.best.round, final.assessment.improvement_pct) == (2, pytest.approx(40))
    assert verify(campaign_driver.directory, final.root_digest).verified


def test_the_history_of_thirty_rounds_is_one_small_reply(campaign_driver, agent):
    campaign_driver.start(rounds=30)
    for number in range(30):
        send(campaign_driver, number, hypothesis=f"Idea {number}: cache the parsed pattern between two calls")
    reply = agent("campaign_history", campaign_id=campaign_driver.id)
    assert (len(reply["history"]), reply["next_offset"]) == (30, None)
    assert len(json.dumps(reply, separators=(",", ":"))) < 5000


def test_diagnostics_come_back_in_the_verdict_within_a_cap(campaign_driver):
    said = ["""QUALITY = b'{"passed": false, "diagnostics": {"worst_case": 7}}'"""]
    assert campaign_driver.start().edit(5, *said).round().assessment.diagnostics == '{"worst_case": 7}'
    flood = """RESULT = b'{"score": 5, "diagnostics": "%s"}' % (b"x" * 50000)"""
    assert 1900 < len(campaign_driver.edit(5, flood).round().assessment.diagnostics) <= 2000


def test_two_agents_share_the_budget_see_each_other_and_the_last_runs_the_final(search, fake_agents):
    search.start(rounds=3)
    first, second = (
        one.task for one in autopilot.engage(search.caller, search.campaign, AutoArguments(agent="worker", agents=2))
    )
    which = {"campaign_id": search.id}
    assert first.directory != second.directory

    def submit(task, score):
        def act(agent):
            Path(task.directory, "candidate/solver.py").write_text(sample.solver(score))
            return agent.call("campaign_round", hypothesis=f"Make it {score}", **which)["attempt_id"]

        return Attempt.objects.get(pk=fake_agents.turn(task, act))

    for attempt in [submit(first, 6), submit(second, 4)]:
        search.finish(attempt)

    def give_up(agent):
        assert agent.call("campaign_final", reason="done", **which)["code"] == "others_at_work"
        assert "+SCORE = 4" in agent.call("campaign_export", round=2, against=1, **which)["patch"]
        return agent.finish()

    def conclude(agent):
        assert ("others_rounds" in agent.text, "Make it 6" in agent.text) == (True, True)
        assert agent.finish()["code"] == "work_unfinished"
        return agent.call("campaign_final", reason="done", **which)["attempt_id"]

    assert fake_agents.turn(first, give_up)["task_completed"]
    final = search.finish(Attempt.objects.get(pk=fake_agents.turn(second, conclude)))
    assert (final.assessment.improvement_pct, final.state) == (pytest.approx(60), "completed")


def test_each_round_runs_whole_on_one_runner_and_one_that_is_away_is_passed_over(campaign_driver, box, link):
    campaign_driver.start(runner=["local", "box"], python=None)
    attempts = [send(campaign_driver, score) for score in (6, 4)]
    assert [campaign_driver.finish(one).best.round for one in attempts] == [1, 2]
    used = [set(Execution.objects.filter(owner=one.id).values_list("runner", flat=True)) for one in attempts]
    assert used == [{"local"}, {box.id}]
    link.cut()
    with pytest.raises(Refusal):
        transport.connect(box.id).probe()
    assert [send(campaign_driver, score).runner for score in (3, 2)] == ["local", ""]
