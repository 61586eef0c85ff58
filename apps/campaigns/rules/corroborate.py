"""A script says how long the work took, but the candidate runs inside that script. Our own clock is outside it."""

import math
import statistics
from dataclasses import dataclass
from typing import Literal

from apps.campaigns import decision
from apps.campaigns.rules.plan import Plan
from apps.campaigns.rules.records import Assessment, Pair, Verdict

SLACK = 0.8  # of the claimed saving must be within reach of the wall clock: an honest candidate may load a little more
SECONDS_IN = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["ms", "msec", "millisecond", "milliseconds"], 1e-3),
    **dict.fromkeys(["us", "μs", "usec", "microsecond", "microseconds"], 1e-6),
    **dict.fromkeys(["ns", "nsec", "nanosecond", "nanoseconds"], 1e-9),
}
STUDENT = {2: 31.821, 3: 6.965, 4: 4.541, 5: 3.747, 6: 3.365}  # one-sided 1%, for too few pairs to rank


@dataclass(frozen=True)
class Finding:
    state: Literal["borne_out", "ruled_out", "needs_pairs", "drowned"]
    figures: str = ""


def seconds_in(unit: str) -> float | None:
    return SECONDS_IN.get(unit.strip().casefold())  # which also makes the micro sign a mu


def applies(plan: Plan) -> bool:
    """A service's client may well run for a fixed time, whatever latency it sees."""
    metric = plan.metric
    return bool(metric.key and metric.direction == "minimize" and seconds_in(metric.unit) and not plan.service)


def examine(plan: Plan, pairs: list[Pair]) -> Finding:
    unit = seconds_in(plan.metric.unit) or 1
    claims = [unit * (pair.baseline - pair.candidate) for pair in pairs]
    savings = [(pair.baseline_seconds or 0) - (pair.candidate_seconds or 0) for pair in pairs]
    claim = statistics.median(claims)
    figures = f"The script reports a saving of {claim:.3g} s a run"
    if len(pairs) < 2:
        return Finding("drowned", f"{figures}, and one pair gives our own clock no interval")
    # Medians are claimed with no interval. Given one, a candidate could widen it at will by scattering its reports.
    least_claim = claim if plan.repetitions else _interval(plan, claims)[0]
    low, high = _interval(plan, savings)
    figures += f", and by our own clock the whole process saves {low:.3g} to {high:.3g} s"
    if least_claim > 0 and high < SLACK * least_claim:
        return Finding("ruled_out", figures)
    if low > 0:
        return Finding("borne_out")
    centre = statistics.median(savings)
    spread = statistics.median(abs(saving - centre) for saving in savings) / 0.6745
    within_reach = not plan.allow_setup_cost and claim > 4 * spread / math.sqrt(plan.most_pairs)
    return Finding("needs_pairs" if within_reach else "drowned", figures)


def amend(plan: Plan, assessment: Assessment, finding: Finding) -> None:
    if finding.state == "borne_out":
        return
    if finding.state != "ruled_out":
        assessment.warnings.append(f"The metric is not corroborated: start-up drowns it. {finding.figures}.")
    elif plan.allow_setup_cost:
        assessment.warnings.append(f"The metric is not corroborated, and set-up cost is allowed. {finding.figures}.")
    else:
        assessment.verdict, assessment.reason = Verdict.FAIL, "metric_not_corroborated"
        assessment.message = (
            f"{finding.figures}. So the timer was tampered with, or the work moved out of the timed part, to import "
            "time for example. If such set-up is fair here, start a campaign with --allow-setup-cost."
        )
        assessment.significance = "not_established"
        assessment.improvement_pct = assessment.improvement = assessment.speedup = None
        assessment.interval_pct = assessment.interval = None


def _interval(plan: Plan, differences: list[float]) -> tuple[float, float]:
    count = len(differences)
    if count in STUDENT:
        mean, margin = statistics.fmean(differences), STUDENT[count] * statistics.stdev(differences) / math.sqrt(count)
        return mean - margin, mean + margin
    zeros = [0.0] * count
    ranked = decision.decide(differences, zeros, direction="minimize", scale="difference", max_pairs=plan.most_pairs)
    return ranked.interval or (min(differences), max(differences))
