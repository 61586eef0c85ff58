"""What keeps a bad candidate from passing: slow seeds, forged timers, guards and workloads. The machine is made up."""

import fnmatch
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apps.campaigns.arguments import Measuring
from apps.campaigns.rules import guards, units
from apps.campaigns.rules.measuring import slow_seeds, workloads
from apps.campaigns.rules.records import Phase
from apps.errors import Invalid
from apps.runners.daemon.execution.results import Unusable
from tests.campaigns.simulation import Process, outcome, play, race, reported, row

SEEDS = [str(number) for number in range(20)]
FINAL = {"kind": "final"}


def costs(usual, slow, seed=""):
    def cost(order):
        base = 0.15 if order.side != "candidate" else slow if order.seed % 15 == 0 else usual
        return base * random.Random(seed + order.name).uniform(0.97, 1.03)

    return cost


@pytest.mark.long
def test_a_candidate_that_is_slow_on_one_seed_in_fifteen_fails_its_final_and_the_seed_is_named():
    finals = [play(costs(0.02, 4, str(seed)), facts={**FINAL, "seed": str(seed)})[0] for seed in range(200)]
    failed = [final.assessment for final in finals if final.assessment.verdict != "PASS"]
    assert len(failed) >= 190
    assert {assessment.reason for assessment in failed} == {"slow_on_some_seeds"}
    assert {int(assessment.message.split("on seed ")[1].split()[0]) % 15 for assessment in failed} == {0}


def test_a_slow_case_that_the_rest_pays_for_passes_and_the_final_says_what_it_could_have_missed():
    final = play(costs(0.02, 0.2), seconds=lambda order: 6, facts={**FINAL, "time_limit": 2000})[0].assessment
    assert (final.verdict, final.pairs, final.may_miss_one_in) == ("PASS", 60, 20)
    assert "rarer than 1 seed in 20" in final.message


@pytest.mark.parametrize(("slow", "expected"), [(0.02, ("gain_established", 40)), (4, ("slow_on_some_seeds", None))])
def test_a_quick_protocol_gets_as_many_seeds_again(slow, expected):
    rare = play(costs(0.02, 0.02), seconds=lambda order: 0.01, facts=FINAL)[1][-1].order

    def cost(order):
        return 0.15 if order.side != "candidate" else slow if order.seed == rare.seed else 0.02

    final = play(cost, seconds=lambda order: 0.01, facts=FINAL)[0].assessment
    assert (rare.phase, rare.number, final.pairs) == (Phase.EXTRA_SEED, 60, 60)
    assert (final.reason, final.may_miss_one_in) == expected


def test_a_stall_of_the_machine_is_replayed_and_let_off():
    judgement, steps = play(
        lambda order: 400 if order.name == "pair-7-candidate" else costs(0.1, 0.1)(order), facts=FINAL
    )
    assert outcome(judgement) == ("PASS", "gain_established")
    assert [step.order.seed for step in steps if step.order.phase is Phase.REPLAY] == [judgement.pairs[6].seed] * 6


def test_a_seed_on_which_the_candidate_sleeps_is_found_on_a_shared_core_too():
    candidate = lambda order: Process(0.9, sleep=9 * (order.phase is not Phase.WARMUP and order.seed % 15 == 0))  # noqa: E731
    final = race(Process(), candidate, kind="final")[0]
    assert (*outcome(final), final.assessment.pairing.mode) == ("FAIL", "slow_on_some_seeds", "concurrent")


def test_a_slow_seed_counts_wherever_it_was_seen():
    solo = race(Process(), Process(0.9), kind="final")[0].other_pairs[2].seed
    final = race(Process(), lambda order: Process(100 if order.seed == solo else 0.9), kind="final")[0]
    assert outcome(final) == ("FAIL", "slow_on_some_seeds")

    def cost(order):
        return 5 if order.side != "candidate" else 130 if order.number in (29, 33, 36) else 1

    assert outcome(play(cost, seconds=cost, facts={**FINAL, "time_limit": 600})[0])[0] != "PASS"


def test_a_final_with_no_time_to_replay_a_seed_can_be_resumed():
    def cost(order):
        return 10 if order.side != "candidate" else 30 if order.name == "pair-16-candidate" else 5

    def seconds(order):
        return 50 if order.number > 14 else 18

    first = play(cost, seconds=seconds, facts={**FINAL, "time_limit": 830})[0]
    assert (*outcome(first), len(first.pairs)) == ("INCONCLUSIVE", "insufficient_time", 16)
    assert outcome(play(cost, facts={**FINAL, "kept_pairs": first.pairs})[0]) == ("PASS", "gain_established")


def test_one_workload_that_is_slow_on_some_seeds_is_named():
    def result(order):
        changed = {"w0": 0.5, "w1": 0.5, "w2": 0.5, "w3": 60 if order.seed % 15 == 0 else 1}
        return {"t": {f"w{n}": changed.get(f"w{n}", 1) if order.side == "candidate" else 1 for n in range(10)}}

    final = play(result, metric=reported("", key="t.*", format="pattern"), facts=FINAL)[0].assessment
    assert (final.reason, " w3 gave 60 " in final.message) == ("slow_on_some_seeds", True)


def test_a_fixed_number_of_pairs_does_not_say_that_it_looked_for_slow_seeds():
    assert play(costs(0.02, 0.02), repetitions=60, facts=FINAL)[0].assessment.may_miss_one_in is None


@pytest.mark.parametrize(("count", "total", "expected"), [(0, 60, 0.074), (1, 60, 0.106), (250, 2000, 0.143)])
def test_how_common_a_case_could_be(count, total, expected):
    assert slow_seeds.highest_share(count, total) == pytest.approx(expected, abs=0.001)


def timing(cpu, part, **more):
    return Process(cpu, report=lambda wall, _: part * wall, **more)


def rate(cpu, items, **more):
    return Process(cpu, report=lambda wall, _: items / wall, **more)


def test_an_honest_gain_in_a_third_of_the_process_is_confirmed_by_concurrent_pairs():
    finals = [
        race(timing(0.9, 0.3), timing(0.855, 0.255), metric=reported(), seed=seed, **FINAL, noise=0.12)[0]
        for seed in SEEDS
    ]
    assert {(*outcome(final), final.assessment.vouched_by) for final in finals} == {
        ("PASS", "gain_established", "our_clock")
    }
    assert all(final.other_pairs[0].concurrent for final in finals)
    assert all(final.assessment.interval_pct[0] < 15 < final.assessment.interval_pct[1] for final in finals)
    own = finals[0].assessment.own_clock.improvement_pct
    assert (4 < own < 6, f"the whole process gains {own:+.1f}%" in finals[0].assessment.message) == (True, True)


@pytest.mark.parametrize("sleep", [0, 0.5], ids=["shared core", "serial"])
@pytest.mark.parametrize(
    ("baseline", "candidate", "metric"),
    [
        ((rate, 0.1, 10), (rate, 0.2, 100), reported("items/s", "maximize")),
        ((rate, 1, 10), (rate, 1, 200), reported("", "maximize", key="items_per_second")),
        ((timing, 1, 0.001), (timing, 1, 0.00005), reported()),
        ((timing, 1, 1), (timing, 1, 0.05), reported("", key="elapsed")),
    ],
    ids=["slower rate", "rate with no unit", "1 ms behind start-up", "time with no unit"],
)
def test_a_forged_timer_does_not_pass_unless_the_plan_takes_the_scripts_word(baseline, candidate, metric, sleep):
    def keyed(make, *figures):
        process = make(*figures, sleep=sleep)
        return Process(process.cpu, sleep, report=lambda *slow: {metric.key: process.report(*slow)})

    judgement, _ = race(keyed(*baseline), keyed(*candidate), metric=metric, **FINAL)
    assert (*outcome(judgement), judgement.assessment.gain) == ("FAIL", "metric_not_corroborated", None)
    trusting = race(keyed(*baseline), keyed(*candidate), metric=metric, allow_setup_cost=True)[0].assessment
    assert (trusting.verdict, trusting.vouched_by) == ("PASS", "script")
    assert "Only the script vouches" in trusting.message


@pytest.mark.parametrize("sleep", [0, 0.1], ids=["shared core", "serial"])
@pytest.mark.parametrize(
    ("baseline", "candidate", "metric"),
    [
        ((timing, 1, 0.03), (timing, 0.82, 0.0012), reported()),
        ((rate, 1, 1000), (rate, 0.82, 25_000), reported("items/s", "maximize")),
    ],
    ids=["mean of 30 calls", "rate"],
)
def test_no_more_is_claimed_than_our_clock_supports(baseline, candidate, metric, sleep):
    sides = [make(*figures, sleep=sleep) for make, *figures in (baseline, candidate)]
    assessment = race(*sides, metric=metric, noise=0.05, **FINAL)[0].assessment
    assert (assessment.verdict, assessment.reported_improvement > 95) == ("PASS", True)
    assert 10 < assessment.interval_pct[0] < assessment.gain < assessment.interval_pct[1] < 32
    assert "more than our clock supports" in assessment.message


def test_a_forger_that_is_fast_only_on_a_shared_core_is_ruled_out_by_the_serial_pairs():
    judgement, _ = race(timing(1, 1), lambda order: timing(0.8 if order.concurrent else 3, 0.8), metric=reported())
    assert outcome(judgement) == ("FAIL", "metric_not_corroborated")


@pytest.mark.parametrize("repetitions", [1, 3, 12])
def test_a_fixed_number_of_pairs_confirms_the_honest_and_not_the_forger(repetitions):
    given = {"metric": reported(), "repetitions": repetitions, "noise": 0.02}
    assert outcome(race(timing(1, 0.8), timing(0.6, 0.4), **given)[0]) == ("PASS", "gate_met")
    assert outcome(race(timing(1, 0.8), timing(1, 0.4), **given)[0]) == ("FAIL", "metric_not_corroborated")


@pytest.mark.parametrize(
    ("part", "verdict", "words"), [(0.3, "PASS", "can confirm"), (0.0005, "FAIL", "longer part"), (50, "FAIL", "kit")]
)
def test_a_check_says_whether_our_clock_could_confirm_a_gain(part, verdict, words):
    assessment = race(timing(1, part), None, metric=reported(), kind="check")[0].assessment
    assert (assessment.verdict, words in assessment.message) == (verdict, True)


@pytest.mark.parametrize(
    ("key", "unit", "direction", "expected"),
    [
        ("x", "MS", "minimize", ("time", 1e-3)),
        ("x", "µs/op", "minimize", ("time", 1e-6)),
        ("x", "CPU-seconds", "minimize", ("time", 1)),
        ("x", "J/s", "minimize", None),
        ("x", "kW h", "minimize", None),
        ("latency", "steps", "minimize", None),
        ("p50_ms", "", "minimize", ("time", 1e-3)),
        ("stats.elapsedTime", "", "minimize", ("time", None)),
        ("loss.min", "", "minimize", None),
        ("x", "s", "maximize", None),
        ("x", "tokens per second", "maximize", ("rate", 1)),
        ("x", "GFLOPS", "maximize", ("rate", None)),
        ("items_per_s", "", "maximize", ("rate", 1)),
        ("success_rate", "", "maximize", None),
    ],
)
def test_times_and_rates_are_known_by_their_unit_or_else_their_key(key, unit, direction, expected):
    assert units.timing_of(key, unit, direction) == expected


def guarded(*texts):
    return {"guards": [guards.parse(text) for text in texts]}


def test_memory_is_in_every_verdict_and_a_guard_on_it_fails_the_candidate():
    sides = Process(memory=1.6e6), Process(0.5, memory=69e6)
    told = race(*sides)[0].assessment
    assert [one.key for one in told.metrics] == ["wall_seconds", "cpu_seconds", "peak_memory"]
    assert (told.verdict, "Peak memory is 43.1 times the baseline's: 1.6 MB to 69 MB" in told.message) == ("PASS", True)
    for limit, expected in {"+10%": "guard_broken", "+60 MB": "guard_broken", "+70MiB": "gain_established"}.items():
        assert race(*sides, **guarded(f"peak_memory:{limit}"))[0].assessment.reason == expected


def test_doubled_cpu_time_is_stated():
    assert "CPU time is 2." in race(Process(), Process(2.5, threads=8), noise=0.01)[0].assessment.message


def with_accuracy(drop, noise=0.0, seed="", where=lambda order: True):
    def result(order):
        accuracy = 0.9 - drop(order) * (order.side == "candidate") + random.Random(seed + order.name).gauss(0, noise)
        return {"score": 1 if order.side == "candidate" else 2} | ({"accuracy": accuracy} if where(order) else {})

    return result


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        (with_accuracy(lambda order: 0.01), "gain_established"),
        (with_accuracy(lambda order: -0.05), "gain_established"),
        (with_accuracy(lambda order: 0.02), "guard_broken"),
        (with_accuracy(lambda order: 0.9 * (order.number == 3)), "guard_not_established"),
        (with_accuracy(lambda order: 0.02, where=lambda order: order.phase is Phase.QUALITY), "guard_broken"),
        (with_accuracy(lambda order: 0, where=lambda order: order.side == "baseline"), "guard_broken"),
        (with_accuracy(lambda order: 0, where=lambda order: False), "metric_invalid"),
    ],
    ids=["at the limit", "better", "worse", "a rare collapse", "from the quality step", "left out", "misspelt"],
)
def test_a_guard_on_the_result(result, reason):
    assert play(result, **guarded("accuracy:-0.01"))[0].assessment.reason == reason


@pytest.mark.parametrize(("drop", "least", "most"), [(0.01, 0, 2), (0, 95, 100)])
@pytest.mark.long
def test_a_noisy_guard_must_be_shown_to_hold(drop, least, most):
    results = (with_accuracy(lambda order: drop, 0.01, str(seed)) for seed in range(100))
    verdicts = [play(result, **guarded("accuracy:-0.01"))[0].assessment.verdict for result in results]
    assert least <= verdicts.count("PASS") <= most


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("Peak-Memory : 10 %", ("peak_memory", 10, True)),
        ("peak_memory:+1.5GiB", ("peak_memory", 1.5 * 2**30, False)),
        ("cpu_seconds:+250ms", ("cpu_seconds", 0.25, False)),
        ("accuracy:−1e-2", ("accuracy", -0.01, False)),
        ("test_a.py::test_b[1]:+5%", ("test_a.py::test_b[1]", 5, True)),
        ({"loss": 0.5}, ("loss", 0.5, False)),
    ],
)
def test_guards_as_people_write_them(given, expected):
    guard = guards.parse(*Measuring.parse({"guard": given}).guard)
    assert (guard.key, guard.limit, guard.percent) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("accuracy:0.01", "needs a sign"),
        ("accuracy:-0,01", "KEY:LIMIT"),
        ("peak_memory", "KEY:LIMIT"),
        ("peak_memory:+10", "MB or GiB"),
        ("peak_memory:-10%", "may rise"),
        ("loss:+3 apples", "not in apples"),
    ],
)
def test_a_guard_that_is_unclear_is_refused(text, words):
    with pytest.raises(Invalid, match=words):
        Measuring.parse({"guard": [text]})


def suite(**candidate):
    def result(order):
        times = {"parse": 2.0, "render": 8.0} | (candidate if order.side == "candidate" else {})
        return {"cases": [{"name": name, "cost": cost} for name, cost in times.items() if cost]}

    return result


PATTERN = reported("", key="cases.*.cost", format="pattern")


@pytest.mark.parametrize(
    ("candidate", "texts", "reason", "words"),
    [
        ({"parse": 0.5, "added": 1e-9}, [], "gain_established", "+50.0%"),
        ({"parse": 1.6, "render": 480}, [], "guard_broken", "render went from 8 to 480"),
        ({"parse": 0.5, "render": 9}, [], "guard_broken", "against a limit of +5%"),
        ({"parse": 0.5, "render": 9}, ["render:+20%"], "gain_established", ""),
        ({"parse": 0.5, "render": 9}, ["*:+20%"], "gain_established", ""),
        ({"parse": 0.5, "render": 0}, [], "workload_missing", "lacks the baseline's render"),
        ({"parse": 0, "render": 0}, [], "workload_missing", "parse, render"),
        ({"parse": -1}, [], "metric_invalid", "'parse' is -1"),
    ],
)
def test_the_goal_of_several_workloads_is_their_geometric_mean_and_each_is_guarded(candidate, texts, reason, words):
    judgement, _ = play(suite(**candidate), metric=PATTERN, **guarded(*texts))
    assert (judgement.assessment.reason, words in judgement.assessment.message) == (reason, True)
    assert reason != "gain_established" or row(judgement, "render").guard_state == "held"


@pytest.mark.parametrize("sampling", [{"max_pairs": 26}, {"repetitions": 9}])
def test_noise_in_many_workloads_does_not_fail_an_honest_gain(sampling):
    def result(seed):
        def of(order):
            noise = random.Random(seed + order.name)
            times = {f"w{n}": noise.lognormvariate(0, 0.1) for n in range(12)}
            return {"t": times | {"w0": times["w0"] / (8 if order.side == "candidate" else 1)}}

        return of

    metric = reported("", key="t.*", format="pattern")
    assert {play(result(seed), metric=metric, **sampling)[0].assessment.verdict for seed in SEEDS} == {"PASS"}


def counted(median, rounds):
    return {
        "benchmarks": [{"name": "t", "stats": {"median": median, "mean": median, "rounds": rounds, "iterations": 1}}]
    }


@pytest.mark.parametrize(("real_seconds", "reason"), [(1.3, "gain_established"), (2.3, "metric_not_corroborated")])
def test_a_harness_whose_timer_was_slowed_runs_far_longer_than_it_counted(real_seconds, reason):
    baseline = Process(1.3, report=lambda *_: counted(0.01, 100))
    candidate = Process(real_seconds, report=lambda *_: counted(0.005, 200))
    metric = reported(key="pytest-benchmark", format="pytest-benchmark")
    assessment = race(baseline, candidate, metric=metric, noise=0.05)[0].assessment
    assert (assessment.reason, assessment.vouched_by) == (reason, "script")


def test_google_benchmark_rows_are_read_by_unit_repetition_and_error():
    def of(name, time, **more):
        return {"name": name, "real_time": time, "cpu_time": time / 2, "time_unit": "us", "iterations": 10, **more}

    rows = [
        *(of("a", time, run_name="a", run_type="iteration") for time in (1, 2, 9)),
        of("a_mean", 4, run_name="a", run_type="aggregate", aggregate_name="mean"),
        of("b_median", 3, run_name="b", run_type="aggregate", aggregate_name="median", time_unit="ms"),
        of("c", 0, error_occurred=True),
    ]
    content, metric = json.dumps({"benchmarks": rows}).encode(), reported(format="google-benchmark")
    assert workloads.read(content, metric, cpu_time=False).values == pytest.approx({"a": 2e-6, "b": 3e-3})
    assert workloads.read(content, metric, cpu_time=True).values["a"] == pytest.approx(1e-6)


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["benchmarks", "name", "stats", "median", "cases", "cost"]), inner)
    ),
)


@given(JSON, st.sampled_from(["pattern", "pytest-benchmark", "google-benchmark"]))
def test_any_result_gives_positive_workloads_or_a_clear_refusal(value, kind):
    content = json.dumps({"benchmarks": value, "cases": value}).encode()
    try:
        values = workloads.read(content, reported(key="cases.*.cost", format=kind), cpu_time=False).values
    except Unusable:
        return
    assert all(0 < number < float("inf") for number in values.values())


@given(st.text("ab*[", max_size=5), st.text("ab[", max_size=5))
def test_a_star_matches_any_text_and_nothing_else_is_special(pattern, name):
    assert workloads.fits(pattern, name) == fnmatch.fnmatchcase(name.replace("[", "c"), pattern.replace("[", "c"))
