import itertools
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apps.campaigns.decision import compare_medians, decide
from tests.noise import NOISES, bursts, deal, drift, sequential, ties


def at_most(rate, trials):
    """The count that a true rate stays under, but for one seed in a hundred."""
    return trials * rate + 2.33 * math.sqrt(trials * rate)


@pytest.mark.parametrize(
    ("direction", "gate", "factor"), [("minimize", 0, 1), ("minimize", 5, 0.95), ("maximize", 5, 1.05)]
)
@pytest.mark.long
def test_a_gain_equal_to_the_gate_passes_at_most_once_in_a_hundred(direction, gate, factor):
    rng, trials = random.Random(f"{direction} {gate}"), 600
    passes = {
        noise.__name__: sum(
            sequential(*deal(rng, noise, factor), direction=direction, min_improvement_pct=gate).outcome == "pass"
            for _ in range(trials)
        )
        for noise in NOISES
    }
    assert max(passes.values()) <= at_most(0.01, trials), passes
    assert sum(passes.values()) <= 0.01 * trials * len(NOISES), passes


@pytest.mark.parametrize("max_pairs", [7, 8, 12])
def test_the_error_rate_is_exact_over_every_outcome_of_the_coin(max_pairs):
    sizes = [0.01 * 1.5 ** (5 * pair % max_pairs) for pair in range(max_pairs)]
    passes = sum(
        sequential([1.0] * max_pairs, list(map(math.exp, signed)), max_pairs, direction="minimize").outcome == "pass"
        for signed in itertools.product(*((size, -size) for size in sizes))
    )
    assert 0 < passes / 2**max_pairs <= 0.01


@pytest.mark.parametrize(("direction", "factor", "true"), [("minimize", 0.93, 7), ("maximize", 1.2, 20)])
@pytest.mark.long
def test_the_interval_covers_wherever_the_test_stops(direction, factor, true):
    rng, trials = random.Random(direction), 400
    results = [sequential(*deal(rng, noise, factor), direction=direction) for noise in NOISES for _ in range(trials)]
    assert len({result.pairs for result in results}) >= 4
    assert sum(result.interval[0] > true + 1e-6 for result in results) <= 0.01 * len(results)
    assert sum(result.interval[1] < true - 1e-6 for result in results) <= 0.01 * len(results)


@pytest.mark.parametrize("noise", [drift, bursts, ties])
def test_a_real_gain_is_found_in_few_pairs(noise):
    rng = random.Random(1)
    results = [sequential(*deal(rng, noise, 0.8), direction="minimize") for _ in range(100)]
    assert sum(result.outcome == "pass" for result in results) >= 97
    assert sum(result.pairs for result in results) / 100 <= 25


def test_the_estimate_is_the_median_of_the_pairwise_averages():
    gains = [1, 2, 3, 4, 5, 6, 7, 8, 9, 100]
    result = decide([0] * 10, gains, direction="maximize", scale="difference")
    assert (result.outcome, result.estimate, result.interval) == ("pass", 5.5, (1, 100))


def test_identical_samples_fail_at_the_first_look():
    assert decide([3.0] * 9, [3.0] * 9, direction="minimize").outcome == "continue"
    result = decide([3.0] * 10, [3.0] * 10, direction="minimize")
    assert (result.outcome, result.reason, result.interval) == ("fail", "gain_not_established", (0, 0))


def test_worse_code_is_a_regression():
    result = sequential(*deal(random.Random(2), drift, 1.5), direction="minimize")
    assert (result.outcome, result.reason) == ("fail", "regression")
    assert result.estimate == pytest.approx(-50, abs=6)


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_usually_faster_but_worse_in_total_does_not_pass(direction):
    baseline, candidate = deal(random.Random(3), drift, 0.8)
    candidate = [sample * (12 if pair % 10 == 4 else 1) for pair, sample in enumerate(candidate)]
    if direction == "maximize":
        baseline, candidate = [1 / x for x in baseline], [1 / x for x in candidate]
    result = sequential(baseline, candidate, direction=direction)
    assert (result.outcome, result.worse_in_total) == ("fail", True)
    assert result.interval[0] > 0


def test_one_stall_of_the_machine_only_earns_a_warning():
    baseline, candidate = deal(random.Random(4), drift, 0.8)
    candidate[3] *= 40
    result = sequential(baseline, candidate, direction="minimize")
    assert (result.outcome, result.worse_in_total) == ("pass", True)


@pytest.mark.parametrize(("score", "gate", "outcome"), [(95, 5, "pass"), (95.1, 5, "fail"), (100, 0, "fail")])
def test_medians_must_exceed_zero_and_reach_the_gate(score, gate, outcome):
    assert compare_medians([100], [score], direction="minimize", scale="ratio", gate=gate).outcome == outcome


@pytest.mark.parametrize("sample", [0, -1, math.nan, math.inf])
def test_samples_that_cannot_be_compared_are_refused(sample):
    with pytest.raises(ValueError, match="finite"):
        decide([1.0] * 10, [sample] * 10, direction="minimize")


@given(st.lists(st.tuples(st.floats(0.01, 100), st.floats(0.01, 100)), min_size=7, max_size=40), st.integers(0, 20))
def test_the_last_look_always_decides_and_a_pass_clears_the_gate(pairs, gate):
    baseline, candidate = zip(*pairs, strict=True)
    result = decide(baseline, candidate, direction="minimize", min_improvement_pct=gate, max_pairs=len(pairs))
    assert result.outcome != "continue"
    assert result.interval[0] <= result.estimate <= result.interval[1]
    assert result.outcome == "fail" or result.interval[0] > gate


def test_stalls_are_seen_although_each_pairs_inputs_differ_widely():
    rng = random.Random(5)
    baseline = [rng.lognormvariate(0, 1) for _ in range(60)]
    candidate = [sample * (10 if pair % 10 == 3 else 0.8) for pair, sample in enumerate(baseline)]
    result = decide(baseline, candidate, direction="minimize")
    assert (result.outcome, result.worse_in_total) == ("fail", True)


@pytest.mark.parametrize(("score", "outcome"), [(90, "pass"), (90.001, "fail")])
def test_a_metric_with_no_noise_may_reach_the_gate_exactly(score, outcome):
    assert decide([100] * 10, [score] * 10, direction="minimize", min_improvement_pct=10).outcome == outcome
