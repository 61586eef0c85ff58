"""Where version 1 of the rules differs from today's. `verify` needs it, unchanged, for the attempts that it judged."""

import math
import statistics

from apps.campaigns import decision
from apps.campaigns.rules import assess
from apps.campaigns.rules.measuring import sampling
from apps.campaigns.rules.plan import Plan
from apps.campaigns.rules.reading import Reading
from apps.campaigns.rules.records import Assessment, Order, Pair, Phase, Verdict

SLACK = 0.8
SECONDS_IN = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["ms", "msec", "millisecond", "milliseconds"], 1e-3),
    **dict.fromkeys(["us", "μs", "usec", "microsecond", "microseconds"], 1e-6),
    **dict.fromkeys(["ns", "nsec", "nanosecond", "nanoseconds"], 1e-9),
}
STUDENT = {2: 31.821, 3: 6.965, 4: 4.541, 5: 3.747, 6: 3.365}  # one-sided 1%, for too few pairs to rank


def against_baseline(reading: Reading) -> list[Order] | Assessment:
    plan, metric = reading.plan, reading.plan.metric
    result = sampling.sample(reading, Phase.PAIR, plan.gate)
    if isinstance(result, list):
        return result
    if not result.pairs:
        return assess.of_too_little_time(reading, plan.looks[0])
    pairs = reading.pairs(Phase.PAIR)[: result.pairs]
    assessment = assess.of_decision(reading, result, pairs, out_of_time=result.outcome == "continue")
    unit = SECONDS_IN.get(metric.unit.strip().casefold())
    is_a_reported_time = metric.key and metric.direction == "minimize" and not plan.service
    if assessment.verdict is not Verdict.PASS or not (unit and is_a_reported_time):
        return assessment

    finding = _corroborate(plan, pairs, unit)
    if finding == "needs_pairs" and (more := sampling.up_to_next_look(reading, Phase.PAIR)):
        return more
    if finding == "ruled_out" and not plan.allow_setup_cost:
        assess.overrule(assessment, "metric_not_corroborated", "Our own clock rules out the reported saving.")
    elif finding != "borne_out":
        assessment.warnings.append("The metric is not corroborated by our own clock.")
    return assessment


def _corroborate(plan: Plan, pairs: list[Pair], unit: float) -> str:
    if len(pairs) < 2:
        return "drowned"
    claims = [unit * (pair.baseline - pair.candidate) for pair in pairs]
    savings = [(pair.baseline_seconds or 0) - (pair.candidate_seconds or 0) for pair in pairs]
    claim, (low, high) = statistics.median(claims), _interval(plan, savings)
    least_claim = claim if plan.repetitions else _interval(plan, claims)[0]
    if least_claim > 0 and high < SLACK * least_claim:
        return "ruled_out"
    if low > 0:
        return "borne_out"
    centre = statistics.median(savings)
    spread = statistics.median(abs(saving - centre) for saving in savings) / 0.6745
    within_reach = not plan.allow_setup_cost and claim > 4 * spread / math.sqrt(plan.most_pairs)
    return "needs_pairs" if within_reach else "drowned"


def _interval(plan: Plan, differences: list[float]) -> tuple[float, float]:
    count = len(differences)
    if count in STUDENT:
        mean, margin = statistics.fmean(differences), STUDENT[count] * statistics.stdev(differences) / math.sqrt(count)
        return mean - margin, mean + margin
    zeros = [0.0] * count
    ranked = decision.decide(differences, zeros, direction="minimize", scale="difference", max_pairs=plan.most_pairs)
    return ranked.interval or (min(differences), max(differences))
