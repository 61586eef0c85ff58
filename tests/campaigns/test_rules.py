"""The rules against a made-up Runner, which makes time and faults exact."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apps.campaigns.rules import commands
from apps.campaigns.rules.judge import next_move
from apps.campaigns.rules.records import Phase, Rival, SavedBlock, Side
from apps.errors import Invalid
from tests.campaigns.simulation import FACTS, PLAN, outcome, play


def scores(noise=0.0, **by_side):
    return lambda order: by_side.get(order.side, 10) * (1 + random.Random(order.name).uniform(-noise, noise))


def test_steps_come_in_the_stated_order_and_pairs_share_a_fresh_seed():
    judgement, steps = play(scores(candidate=5), build_command=["make"])
    assert [step.order.name for step in steps[:8]] == [
        *("build-baseline", "compile-baseline", "build-candidate", "compile-candidate"),
        *("quality-baseline", "quality-candidate", "warmup-1-baseline", "warmup-1-candidate"),
    ]
    seeds = [step.order.seed for step in steps[8:]]
    assert seeds[::2] == seeds[1::2]
    assert len(set(seeds)) == 10
    assert [pair.first for pair in judgement.pairs] == [step.order.side for step in steps[8::2]]


def test_a_fair_coin_orders_the_pairs_and_repetitions_alternate():
    firsts = [pair.first for seed in range(60) for pair in play(scores(), facts={"seed": str(seed)})[0].pairs]
    assert 0.44 < firsts.count(Side.CANDIDATE) / len(firsts) < 0.56
    assert 0.44 < sum(map(str.__eq__, firsts, firsts[1:])) / len(firsts) < 0.56
    fixed, _ = play(scores(candidate=5), repetitions=4)
    assert [pair.first for pair in fixed.pairs] == ["baseline", "candidate"] * 2
    assert (*outcome(fixed), fixed.assessment.significance) == ("PASS", "gate_met", "not_established")


def test_too_little_time_is_found_out_after_one_pair():
    judgement, _ = play(scores(candidate=5), seconds=lambda order: 60)
    assert outcome(judgement) == ("INCONCLUSIVE", "insufficient_time")
    assert "--evaluation-timeout-seconds" in judgement.assessment.message
    assert len(judgement.pairs) == 1


@pytest.mark.parametrize(("mode", "advice"), [("exact", "needs every round"), ("up_to", "If a round has had a PASS")])
def test_a_late_round_is_not_sent_to_a_final_that_would_be_refused(mode, advice):
    judgement, _ = play(scores(), facts={"time_limit": 10}, round_mode=mode)
    assert outcome(judgement) == ("INCONCLUSIVE", "insufficient_time")
    assert advice in judgement.assessment.message


def test_slow_warm_ups_do_not_cost_the_verdict():
    judgement, _ = play(scores(candidate=5), seconds=lambda order: 300 if order.phase is Phase.WARMUP else 1)
    assert outcome(judgement) == ("PASS", "gain_established")


def test_when_time_runs_out_the_last_look_stands():
    judgement, steps = play(scores(0.3, candidate=9.3), seconds=lambda order: 20)
    assert outcome(judgement) == ("FAIL", "gain_not_established")
    assert judgement.assessment.pairs == 16
    assert "time ran out" in judgement.assessment.warnings[0]
    assert all(step.exit_code == 0 for step in steps)


def test_a_final_gathers_its_pairs_over_several_tries():
    kept, counts = [], []
    while len(counts) < 9:
        judgement, _ = play(scores(candidate=5), seconds=lambda order: 60, facts={"kind": "final", "kept_pairs": kept})
        kept = judgement.pairs
        counts.append(len(kept))
        if judgement.assessment.verdict != "INCONCLUSIVE":
            break
    assert outcome(judgement) == ("PASS", "gain_established")
    assert len(counts) > 1
    assert [pair.number for pair in kept] == list(range(1, 11))


@pytest.mark.parametrize(
    ("on_crash", "side", "expected"),
    [
        ("block", "candidate", ("INCONCLUSIVE", "timeout")),
        ("fail", "candidate", ("FAIL", "candidate_failure")),
        ("fail", "baseline", ("INCONCLUSIVE", "timeout")),
    ],
)
def test_a_hang_is_the_candidates_failure_only_when_asked(on_crash, side, expected):
    def seconds(order):
        return 10_000 if (order.phase, order.side) == (Phase.PAIR, side) else 1

    assert outcome(play(scores(), seconds=seconds, on_crash=on_crash)[0]) == expected


def test_a_step_that_was_merely_last_in_line_is_not_blamed():
    judgement, _ = play(scores(), seconds=lambda order: 500 if order.phase is Phase.QUALITY else 1, on_crash="fail")
    assert outcome(judgement) == ("INCONCLUSIVE", "insufficient_time")


@pytest.mark.parametrize("seed", "abcd")
@pytest.mark.parametrize(
    ("crashing", "verdict"), [({"candidate"}, "FAIL"), ({"candidate", "baseline"}, "INCONCLUSIVE")]
)
def test_whose_crash_it_is_does_not_depend_on_the_coin(seed, crashing, verdict):
    def crash(order):
        return order.phase.measures and order.side in crashing

    judgement, _ = play(scores(), crash=crash, on_crash="fail", warmups=0, facts={"seed": seed})
    assert judgement.assessment.verdict == verdict


@pytest.mark.parametrize(
    ("interval", "best", "expected", "promoted"),
    [
        ((10, 20), 9, "clearly_better", True),
        ((70, 80), 2, "clearly_worse", False),
        ((40, 60), 6, "won_head_to_head", True),
        ((40, 60), 5, "best_not_beaten", False),
        (None, 4, "best_not_beaten", False),
    ],
)
def test_the_best_stays_unless_it_is_beaten(interval, best, expected, promoted):
    rival = Rival(attempt_id="att_1", round=1, sha256="best", interval=interval)
    judgement, steps = play(scores(0.02, candidate=5, best=best), facts={"rival": rival})
    assert (judgement.selection.outcome, judgement.selection.promoted) == (expected, promoted)
    assert any(step.order.side is Side.BEST for step in steps) == (not expected.startswith("clearly"))
    assert judgement.assessment.verdict == "PASS"


def test_the_best_stays_when_there_is_no_time_for_a_head_to_head():
    rival = Rival(attempt_id="att_1", round=1, sha256="best", interval=(40, 60))
    judgement, _ = play(scores(candidate=5, best=9), seconds=lambda order: 25, facts={"rival": rival})
    assert (judgement.assessment.verdict, judgement.selection.outcome) == ("PASS", "out_of_time")


def test_the_closing_hash_overrules_a_pass():
    _, steps = play(scores(candidate=5))
    blocks = [SavedBlock([step.order for step in steps], steps, {"reason": "finished", "seconds": 1})]
    assert outcome(next_move(PLAN, FACTS, blocks)) == ("PASS", "gain_established")
    assert outcome(next_move(PLAN, FACTS, blocks, [(Side.CANDIDATE, "a.py")])) == ("FAIL", "source_modified")
    assert outcome(next_move(PLAN, FACTS, blocks, [(Side.BASELINE, "a.py")])) == ("INCONCLUSIVE", "baseline_rejected")


@given(
    kind=st.sampled_from(["round", "final", "check"]),
    step_seconds=st.floats(0.1, 200),
    crash_rate=st.sampled_from([0, 0, 0.02, 0.3]),
    candidate=st.floats(5, 12),
    interval=st.sampled_from([None, (0, 90), (1, 2)]),
    changes=st.fixed_dictionaries(
        {
            "warmups": st.integers(0, 2),
            "repetitions": st.sampled_from([None, 1, 4]),
            "on_crash": st.sampled_from(["block", "fail"]),
            "max_pairs": st.integers(7, 40),
        }
    ),
)
def test_any_attempt_ends_in_time_and_orders_no_step_twice(
    kind, step_seconds, crash_rate, candidate, interval, changes
):
    rival = Rival(attempt_id="att_1", round=1, sha256="best", interval=interval)
    judgement, steps = play(
        scores(0.2, candidate=candidate),
        seconds=lambda order: step_seconds * random.Random(order.name).uniform(0.5, 1.5),
        crash=lambda order: random.Random(f"{order.name} {candidate}").random() < crash_rate,
        facts={"kind": kind, "rival": rival},
        **changes,
    )
    names = [step.order.name for step in steps]
    assert len(names) == len(set(names))
    assert sum(step.seconds for step in steps) <= 900 + 1e-6
    if judgement.assessment.verdict == "PASS" and kind != "check":
        assert not any(step.exit_code for step in steps)
    assert not (judgement.selection and judgement.selection.promoted) or judgement.assessment.verdict == "PASS"


@given(st.text())
def test_a_value_never_becomes_more_than_its_own_argument(value):
    argv = commands.split("""run --in={candidate} '{"a": {seed}}' {other}""", "command")
    filled = commands.fill(argv, {"candidate": value + "{seed}", "seed": "7"})
    assert filled == ["run", f"--in={value}{{seed}}", '{"a": 7}', "{other}"]


@pytest.mark.parametrize(("command", "cause"), [("a 'b", "closing quotation"), ("  ", "empty"), ("a > b", "no shell")])
def test_a_command_that_cannot_work_is_refused(command, cause):
    with pytest.raises(Invalid, match=cause):
        commands.split(command, "command")
