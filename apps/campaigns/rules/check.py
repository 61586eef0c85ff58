"""Try the protocol itself: does it notice a broken copy, and how noisy is the baseline against itself?"""

import math
import statistics

from apps.campaigns import decision
from apps.campaigns.rules import assess, orders
from apps.campaigns.rules.reading import TIME_MARGIN, Reading
from apps.campaigns.rules.records import Assessment, Check, Order, Phase, Side, Verdict

PAIRS = 10
FEWEST_PAIRS = 3


def next_step(reading: Reading) -> list[Order] | tuple[Assessment, Check]:
    plan, facts = reading.plan, reading.facts
    unbuildable = any(fault.order == Order(Phase.BUILD, Side.BROKEN) for fault in reading.faults)
    if reading.seconds_left > 0:
        if not reading.ordered(Phase.QUALITY, Side.BROKEN):
            return [*orders.preparation(plan, Side.BROKEN), orders.single(facts, Phase.QUALITY, Side.BROKEN)]
        if not unbuildable and not reading.ordered(Phase.WARMUP, Side.BROKEN):
            return [orders.single(facts, Phase.WARMUP, Side.BROKEN)]
        have = len(reading.pairs(Phase.PAIR))
        missing = max(FEWEST_PAIRS, min(PAIRS, plan.most_pairs)) - have
        if wanted := min(missing, reading.pairs_that_fit() or 0) if have else 1:
            return orders.pairs(plan, facts, Phase.PAIR, range(have + 1, have + wanted + 1))
    return _report(reading, unbuildable)


def _report(reading: Reading, unbuildable: bool) -> tuple[Assessment, Check]:
    plan, metric, pairs = reading.plan, reading.plan.metric, reading.pairs(Phase.PAIR)
    check = Check(
        quality_runs_candidate=_noticed(reading, Phase.QUALITY), measure_runs_candidate=_noticed(reading, Phase.WARMUP)
    )
    noticed = {"quality": check.quality_runs_candidate, "measure": check.measure_runs_candidate}
    if blind := [name for name, did in noticed.items() if did is False]:
        message = (
            f"A deliberately broken copy got through the {' and the '.join(blind)} command, which therefore does not "
            "run the candidate. Look for an installed copy or an absolute path, and use {candidate} instead."
        )
        return Assessment(verdict=Verdict.FAIL, reason="candidate_not_run", message=message), check
    if len(pairs) < FEWEST_PAIRS:
        return assess.of_too_little_time(reading, FEWEST_PAIRS), check

    first, second = [pair.baseline for pair in pairs], [pair.candidate for pair in pairs]
    spread = statistics.stdev(first + second)
    smallest = decision.smallest_detectable_gain(
        first, second, direction=metric.direction, scale=metric.scale, max_pairs=plan.most_pairs
    )
    if metric.scale == "ratio":
        spread = 100 * spread / statistics.fmean(first + second)
        check.noise_pct, check.smallest_detectable_gain_pct = spread, smallest
    else:
        check.noise, check.smallest_detectable_gain = spread, smallest
    opening = reading.blocks[0].ending["seconds"] if reading.blocks[0].ending else 0
    needed = math.ceil(TIME_MARGIN * (opening + plan.most_pairs * (reading.seconds_per_pair() or 0)))
    check.timeout_needed_seconds = needed

    warnings = {
        f"The time-out of {plan.evaluation_timeout_seconds:g} s is too short for all {plan.most_pairs} pairs.": (
            needed > plan.evaluation_timeout_seconds
        ),
        "The broken copy failed to build, so whether the commands use the build's output was not tried.": unbuildable,
    }
    message = (
        f"The protocol notices a broken copy. Noise is {spread:.3g}{metric.gain_unit}; the smallest gain that "
        f"{plan.most_pairs} pairs can show is about {smallest:.2g}{metric.gain_unit}, and they need {needed} s."
    )
    assessment = Assessment(
        verdict=Verdict.PASS,
        reason="protocol_sound",
        message=message,
        quality_passed=True,
        baseline_score=statistics.median(first + second),
        pairs=len(pairs),
        warnings=[text for text, applies in warnings.items() if applies],
    )
    return assessment, check


def _noticed(reading: Reading, phase: Phase) -> bool | None:
    if any(fault.order and (fault.order.phase, fault.order.side) == (phase, Side.BROKEN) for fault in reading.faults):
        return True
    return False if reading.durations(phase, Side.BROKEN) else None
