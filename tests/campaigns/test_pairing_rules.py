"""Which pairs decide, on a made-up machine. Each trap of sharing a core is here."""

import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apps.campaigns.rules.records import Phase, Rival
from tests.campaigns.simulation import Process, outcome, race, reported, row

SEEDS = [str(number) for number in range(20)]
CPU_TIME = reported(clock="cpu")


def mode(judgement):
    return judgement.assessment.pairing.mode


def test_sharing_a_core_finds_two_per_cent_that_serial_pairs_miss():
    found = {
        pairing: [race(Process(), Process(0.98), seed=seed, pairing=pairing)[0] for seed in SEEDS]
        for pairing in ("auto", "serial")
    }
    assert {(*outcome(one), mode(one)) for one in found["auto"]} == {("PASS", "gain_established", "concurrent")}
    assert sum(one.assessment.verdict == "PASS" for one in found["serial"]) < 5


@pytest.mark.parametrize("kind", ["round", "final", "run"])
@pytest.mark.long
def test_unchanged_code_seldom_passes(kind):
    verdicts = [race(Process(), Process(), seed=str(seed), kind=kind)[0].assessment.verdict for seed in range(100)]
    assert verdicts.count("PASS") <= 2


@pytest.mark.parametrize(
    ("baseline", "candidate", "changes", "why"),
    [
        (Process(), Process(0.9, sleep=0.3), {}, "the candidate waited for"),
        (Process(sleep=0.3), Process(), {}, "the baseline waited for"),
        (Process(threads=2), Process(0.9), {}, "the baseline used more than one core"),
        (Process(), Process(threads=2), {}, "the candidate used more than one core"),
        (Process(), Process(gpu=True), {}, "used a GPU"),
        (Process(memory=3e9), Process(memory=2e9), {}, "5,000 MB, more than half"),
        (Process(0.005), Process(0.005), {}, "too short"),
        (Process(), Process(), {"gpus": 1}, "GPUs"),
        (Process(), Process(), {"network": True}, "could reach each other"),
        (Process(), Process(), {"facts": {"sandboxed": False}}, "see and signal"),
        (Process(), Process(), {"repetitions": 3}, "fixed number"),
        (Process(report=lambda wall, cpu: wall), None, {"metric": reported()}, "own wall clock"),
        (Process(report=lambda wall, cpu: 1), None, {"metric": reported("")}, "no time"),
    ],
)
def test_auto_is_serial_where_cpu_time_does_not_stand_for_wall_time(baseline, candidate, changes, why):
    judgement, steps = race(baseline, candidate or baseline, noise=0.01, **changes)
    assert (mode(judgement), any(step.order.concurrent for step in steps)) == ("serial", False)
    assert why in judgement.assessment.pairing.reason


@pytest.mark.parametrize("pairing", ["auto", "concurrent"])
@pytest.mark.parametrize("kind", ["round", "final"])
@pytest.mark.parametrize(
    ("baseline", "candidate"),
    [
        (Process(), Process(0.9, sleep=0.3)),
        (Process(), Process(0.99, sleep=0.018)),
        (Process(), lambda order: Process(0.9, sleep=0.3 * (order.phase is not Phase.WARMUP))),
        (Process(threads=2), Process(0.9)),
    ],
    ids=["sleeps", "sleeps a little", "sleeps once it has been watched", "gives up its threads"],
)
def test_waiting_or_giving_up_threads_never_gains(baseline, candidate, kind, pairing):
    assert race(baseline, candidate, noise=0.01, kind=kind, pairing=pairing)[0].assessment.verdict == "FAIL"


def test_a_gain_from_more_threads_is_seen():
    assert outcome(race(Process(), Process(1.1, threads=2))[0]) == ("PASS", "gain_established")


def test_one_slow_start_does_not_cost_the_shared_core():
    judgement, steps = race(lambda order: Process(sleep=0.2 * (order.name == "warmup-1-baseline")), Process(0.9))
    assert (mode(judgement), sum(step.order.phase is Phase.WARMUP for step in steps)) == ("concurrent", 4)


def test_the_choice_does_not_depend_on_who_is_faster():
    assert {mode(race(Process(), Process(cpu))[0]) for cpu in (0.001, 0.5, 1, 3)} == {"concurrent"}


def test_solo_pairs_overrule_a_final_that_is_fast_only_on_a_shared_core():
    candidate = lambda order: Process(0.7 if order.concurrent else 1.2)  # noqa: E731
    assert outcome(race(Process(), candidate)[0]) == ("PASS", "gain_established")
    final = race(Process(), candidate, kind="final")[0]
    assert (final.assessment.verdict, mode(final)) == ("FAIL", "serial")
    assert "contradicted" in final.assessment.pairing.reason
    assert not final.pairs[0].concurrent
    assert final.other_pairs[0].concurrent


def test_more_solo_pairs_are_taken_while_they_lag_so_that_spinning_on_the_wall_clock_gains_nothing():
    finals = [
        race(Process(), lambda order: Process(0.85 if order.concurrent else 1.1), kind="final", seed=seed)[0]
        for seed in SEEDS
    ]
    assert sum(final.assessment.verdict == "PASS" for final in finals) <= 1


@pytest.mark.long
def test_solo_pairs_seldom_cost_a_small_honest_gain_its_final():
    finals = [race(Process(), Process(0.98), kind="final", seed=str(seed))[0] for seed in range(60)]
    assert sum(final.assessment.verdict == "PASS" for final in finals) >= 59


def test_a_final_whose_solo_pairs_took_all_its_time_can_be_resumed():
    first = race(Process(25), Process(24), kind="final")[0]
    assert outcome(first) == ("INCONCLUSIVE", "insufficient_time")
    second = race(Process(25), Process(24), kind="final", facts={"kept_pairs": first.pairs + first.other_pairs})[0]
    assert outcome(second) == ("PASS", "gain_established")


def test_a_final_has_solo_pairs_and_an_interval_that_allows_for_shared_caches():
    final = race(Process(), lambda order: Process(0.65 if order.concurrent else 0.7), kind="final")[0].assessment
    assert (final.pairing.mode, final.pairs, final.pairing.solo.pairs) == ("concurrent", 60, 10)
    assert final.improvement_pct == pytest.approx(35, abs=0.5)
    assert 27 < final.interval_pct[0] < 30


@pytest.mark.parametrize("cpu", [0.9985, 1.0015])
def test_what_a_comment_could_change_is_neither_a_gain_nor_a_regression(cpu):
    assert outcome(race(Process(), Process(cpu), noise=0.001)[0]) == ("FAIL", "gain_not_established")


def test_the_gate_applies_to_the_widened_interval():
    passes = [race(Process(), Process(0.9), gate=gate)[0].assessment for gate in (7, 9)]
    assert [one.verdict for one in passes] == ["PASS", "FAIL"]
    assert passes[0].interval_pct[0] > 7


def timing(part, cpu, read="cpu", **more):
    return Process(cpu, report=lambda wall, cpu: part * {"wall": wall, "cpu": cpu}[read], **more)


def test_a_reported_cpu_time_shares_a_core_and_is_confirmed():
    assessment = race(timing(0.5, 1), timing(0.48, 0.98), metric=CPU_TIME)[0].assessment
    assert (assessment.verdict, assessment.pairing.mode, assessment.vouched_by) == ("PASS", "concurrent", "our_clock")
    assert (assessment.gain, assessment.own_clock.improvement_pct) == pytest.approx((4, 2), abs=0.6)


def test_a_wall_clock_that_is_declared_as_cpu_time_is_found_out():
    judgement, _ = race(timing(0.5, 1, "wall"), timing(0.25, 0.75, "wall"), metric=CPU_TIME, noise=0.02)
    assert (judgement.assessment.verdict, mode(judgement)) == ("PASS", "serial")
    assert "is no CPU time" in judgement.assessment.pairing.reason


@pytest.mark.parametrize("sleep", [0.015, 0.3])
@pytest.mark.parametrize("trusting", [False, True])
def test_a_reported_cpu_time_does_not_pay_for_sleeping(sleep, trusting):
    sides = timing(0.5, 1), timing(0.49, 0.99, sleep=sleep)
    judgement, _ = race(*sides, metric=CPU_TIME, noise=0.002, allow_setup_cost=trusting)
    assert outcome(judgement) == ("FAIL", "metric_not_corroborated")


@pytest.mark.parametrize(
    ("fails", "expected"),
    [
        (lambda order: order.concurrent, ("PASS", "gain_established")),
        (lambda order: order.concurrent or order.phase is Phase.REPLAY, ("INCONCLUSIVE", "nonzero_exit")),
    ],
    ids=["only beside the other side", "alone too"],
)
def test_a_failure_on_a_shared_core_is_tried_again_alone(fails, expected):
    judgement, steps = race(Process(), Process(0.5), crash=fails)
    failed = next(step.order for step in steps if step.exit_code)
    assert outcome(judgement) == expected
    assert {step.order.seed for step in steps if step.order.phase is Phase.REPLAY} == {failed.seed}


def test_another_try_of_the_final_keeps_both_kinds_of_pair_and_the_pairing():
    first, _ = race(
        Process(), Process(0.9), kind="final", crash=lambda order: order.name.startswith("concurrent-pair-13")
    )
    assert (first.assessment.verdict, len(first.pairs), len(first.other_pairs)) == ("INCONCLUSIVE", 12, 10)
    sleepy = lambda order: Process(0.9, sleep=order.phase is Phase.WARMUP)  # noqa: E731
    second, steps = race(
        Process(), sleepy, kind="final", seed="2", facts={"kept_pairs": first.pairs + first.other_pairs}
    )
    assert (second.assessment.verdict, mode(second), second.pairs[:12]) == ("PASS", "concurrent", first.pairs)
    assert not [step for step in steps if step.order.phase is Phase.PAIR and not step.order.concurrent]


@pytest.mark.parametrize(("best", "shared"), [(Process(0.9), True), (Process(0.5, sleep=0.9), False)])
def test_a_head_to_head_shares_a_core_if_the_best_can(best, shared):
    rival = Rival(attempt_id="att_1", round=1, sha256="best", interval=(5, 20))
    others = lambda order: best if order.side == "best" else Process()  # noqa: E731
    judgement, _ = race(others, Process(0.88), facts={"rival": rival})
    assert (judgement.selection.outcome, judgement.head_to_head[0].concurrent) == ("won_head_to_head", shared)


def test_a_check_gives_the_noise_of_the_pairs_that_rounds_will_take():
    shared, apart = (race(Process(), None, kind="check", pairing=pairing)[0] for pairing in ("auto", "serial"))
    assert (mode(shared), mode(apart)) == ("concurrent", "serial")
    assert shared.check.noise_pct < 1 < 5 < apart.check.noise_pct


def test_the_two_values_shown_give_the_gain_that_is_shown():
    judgement, _ = race(Process(3), Process(0.5), pairing="serial", noise=0.3)
    assessment = judgement.assessment
    assert assessment.baseline_score / assessment.score == pytest.approx(assessment.speedup)
    assert row(judgement, "wall_seconds").change_pct == pytest.approx(-assessment.improvement_pct)


PROCESSES = st.builds(
    Process,
    cpu=st.floats(0.01, 40),
    sleep=st.sampled_from([0, 0, 0.01, 1]),
    threads=st.sampled_from([1, 1, 2]),
    report=st.sampled_from([lambda wall, cpu: cpu, lambda wall, cpu: wall / 50, lambda wall, cpu: 3]),
)


@given(
    baseline=PROCESSES,
    faster=st.floats(0.3, 1.2),
    kind=st.sampled_from(["round", "final", "run", "check"]),
    metric=st.sampled_from([{}, {"metric": CPU_TIME}, {"metric": reported()}, {"metric": reported("1/s", "maximize")}]),
    crash_at=st.sampled_from(["", "", "concurrent-pair-2-", "concurrent-pair-12-", "pair-3-", "replay"]),
    changes=st.fixed_dictionaries(
        {
            "warmups": st.integers(0, 2),
            "repetitions": st.sampled_from([None, None, 3]),
            "max_pairs": st.integers(7, 30),
            "allow_setup_cost": st.booleans(),
            "pairing": st.sampled_from(["auto", "auto", "concurrent", "serial"]),
        }
    ),
)
def test_any_attempt_ends_in_time_and_orders_no_step_twice(baseline, faster, kind, metric, crash_at, changes):
    report = lambda wall, cpu: faster * baseline.report(wall, cpu)  # noqa: E731
    candidate = dataclasses.replace(baseline, cpu=baseline.cpu * faster, report=report)
    crash = lambda order: order.side == "broken" or (bool(crash_at) and order.name.startswith(crash_at))  # noqa: E731
    judgement, steps = race(baseline, candidate, kind=kind, crash=crash, **metric, **changes)
    names = [step.order.name for step in steps]
    assert len(names) == len(set(names))
    assert sum(step.seconds for step in steps) <= 900 + 1e-6
    if judgement.assessment.verdict == "PASS" and kind != "check":
        assert judgement.assessment.gain > 0
        assert judgement.assessment.metrics[0].role == "goal"
