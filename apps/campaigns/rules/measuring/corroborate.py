"""Check a script's reported time against our own clock. The candidate can tamper only with the script's.

All savings here are fractions of the baseline's time, so that pairs from different minutes can be compared.
"""

import math
import statistics
from dataclasses import dataclass
from typing import Literal

from apps.campaigns.decision import Decision
from apps.campaigns.rules.measuring import sampling
from apps.campaigns.rules.plan import Metric, Plan
from apps.campaigns.rules.records import Pair

SLACK = 0.8  # the share of a claimed saving that our clock must see: an honest candidate may take longer to load


@dataclass(frozen=True)
class Finding:
    state: Literal["confirmed", "unconfirmed", "ruled_out"]
    supported: Decision | None = None  # the part of the reported gain that our clock supports
    figures: str = ""


def examine(plan: Plan, reported: Decision, pairs: list[Pair], clocked: list[Pair]) -> Finding:
    """Check the gain that `pairs` reported against our own clock in `clocked`. They may be the same pairs."""
    metric = plan.metric
    if metric.is_harness:
        return _of_harness(plan, pairs)
    own = _saving(plan, [(pair.baseline_seconds or 1e-6, pair.candidate_seconds or 1e-6) for pair in clocked], clocked)
    claimed, share = _saving(plan, [_timed(metric, pair) for pair in pairs], []), timed_share(metric, pairs)
    figures = f"by our own clock the whole process gains {own.estimate:+.1%}"
    figures += f" ({own.low:+.1%} to {own.high:+.1%})" if len(clocked) > 1 else ""

    is_time = metric.timing is not None and metric.timing.kind == "time"
    if own.high < 0 or (share and is_time and own.high < SLACK * share * claimed.low):
        return Finding("ruled_out", figures=figures)
    # Where the two savings agree, the script timed that share of the process. Otherwise it may have reported a mean or
    # a rate, of a part that could be the whole process, and so only the whole process's gain is sure.
    agree = share and SLACK * share * claimed.low <= own.high and SLACK * own.estimate <= share * claimed.high
    part = min(share, 1) if share and agree else 1
    level = statistics.median(pair.baseline for pair in pairs)
    if level <= 0 or reported.estimate is None:
        return Finding("unconfirmed", figures=figures)
    low, middle, high = (_as_gain(metric, saving / part, level) for saving in (own.low, own.estimate, own.high))
    estimate = reported.estimate if reported.estimate <= high else middle
    interval = reported.interval and (min(reported.interval[0], low), max(estimate, min(reported.interval[1], high)))
    supported = Decision("pass", reported.reason, reported.pairs, estimate, interval, reported.worse_in_total)
    reaches_gate = estimate >= plan.gate if plan.repetitions else low > plan.gate
    return Finding("confirmed" if low > 0 and reaches_gate else "unconfirmed", supported, figures)


def timed_share(metric: Metric, pairs: list[Pair]) -> float | None:
    """The reported time as a share of the baseline's whole process. None if the metric's unit is unknown."""
    if not (metric.timing and metric.timing.seconds):
        return None
    shares = [_timed(metric, pair)[0] / (pair.baseline_seconds or 1e-6) for pair in pairs]
    return metric.timing.seconds * statistics.median(shares)


@dataclass(frozen=True)
class _Saving:
    low: float
    estimate: float
    high: float


def _saving(plan: Plan, values: list[tuple[float, float]], pairs: list[Pair]) -> _Saving:
    result = sampling.compare(plan, values, "minimize", "ratio", concurrent=sampling.is_concurrent(pairs))
    estimate = (result.estimate or 0) / 100
    if result.interval:
        return _Saving(result.interval[0] / 100, estimate, result.interval[1] / 100)
    if not pairs:  # a claim of medians has no interval. Given one, a candidate could widen it by scattering its reports
        return _Saving(estimate, estimate, estimate)
    each = sorted(1 - candidate / baseline for baseline, candidate in values)
    trimmed = each[len(each) // 5 : len(each) - len(each) // 5] if len(each) >= 10 else each
    return _Saving(min(trimmed[0], estimate), estimate, max(trimmed[-1], estimate))


def _timed(metric: Metric, pair: Pair) -> tuple[float, float]:
    """Each side's reported time, or the inverse of its rate; of all its workloads together."""
    values = list(pair.workloads.values()) or [(pair.baseline, pair.candidate)]
    positive = [[max(value, 1e-300) for value in both] for both in values]
    times = positive if metric.direction == "minimize" else [[1 / value for value in both] for both in positive]
    return sum(both[0] for both in times), sum(both[1] for both in times)


def _as_gain(metric: Metric, saving: float, level: float) -> float:
    """Convert a saved fraction of the time to a gain in the metric."""
    saving = min(saving, 1 - 1e-12)
    relative = saving if metric.direction == "minimize" else saving / (1 - saving)
    return relative * (100 if metric.scale == "ratio" else level)


def _of_harness(plan: Plan, pairs: list[Pair]) -> Finding:
    """Check a benchmark harness. Its run time is fixed, so our clock sees no gain, but a slowed timer overruns it."""
    # How much longer than it counted each side ran, as a share of what the candidate's counted.
    overruns = [
        (
            (_busy_seconds(pair, 0) - counted[0]) / counted[1],
            (_busy_seconds(pair, 1) - pair.untimed_seconds) / counted[1] - 1,
        )
        for pair in pairs
        if (counted := pair.timed_seconds)
    ]
    if overruns:
        interval = sampling.compare(plan, overruns, "maximize", "difference").interval
        shown = interval[0] if interval else min(ours - theirs for theirs, ours in overruns)
        # A timer that is slowed by some factor accounts for a speed-up of that factor. Half of it is too much.
        if 1 + shown > math.sqrt(max(1, statistics.median(pair.baseline / pair.candidate for pair in pairs))):
            return Finding(
                "ruled_out", figures=f"the candidate ran at least {shown:.0%} longer than the harness counted"
            )
    return Finding("unconfirmed", figures="the harness chooses how long it runs, so our own clock sees no gain")


def _busy_seconds(pair: Pair, side: int) -> float:
    """One side's wall time, without the time for which other work held the core."""
    wall = (pair.baseline_seconds, pair.candidate_seconds)[side] or 0
    return min(wall, sum(pair.usage.get(key, (wall, wall))[side] for key in ("cpu_seconds", "waited_seconds")))
