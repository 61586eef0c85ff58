"""Try the protocol itself: does it notice a broken copy, and how noisy is the baseline against itself?"""

import math
import statistics

from apps.campaigns import decision
from apps.campaigns.rules import assess, explain, orders
from apps.campaigns.rules.measuring import corroborate, pairing, slow_seeds
from apps.campaigns.rules.reading import TIME_MARGIN, Reading
from apps.campaigns.rules.records import Assessment, Check, Order, Pair, Phase, Side, Verdict

PAIRS = 10
MIN_PAIRS = 3
NOTABLE_GAIN_PCT = 10  # a check warns if our clock could not confirm a reported gain of this size


def next_step(reading: Reading) -> list[Order] | tuple[Assessment, Check]:
    plan, facts = reading.plan, reading.facts
    if reading.seconds_left > 0:
        # Each in a block of its own, since each should fail. After a failed build, the commands must miss its output.
        for phase in [*([Phase.BUILD] if plan.build_command else []), Phase.QUALITY, Phase.WARMUP]:
            if not reading.ordered(phase, Side.BROKEN):
                return [orders.single(facts, phase, Side.BROKEN)]
        if solo_runs := pairing.solo_runs_needed(reading):
            return solo_runs
        for concurrent in _pairings(reading):
            have = len(reading.pairs(Phase.PAIR, concurrent=concurrent))
            missing = max(MIN_PAIRS, min(PAIRS, plan.most_pairs)) - have
            if wanted := min(missing, reading.pairs_that_fit() or 0) if reading.has_ordered_pairs else 1:
                return orders.pairs(plan, facts, Phase.PAIR, range(have + 1, have + wanted + 1), concurrent=concurrent)
    return _report(reading)


def _pairings(reading: Reading) -> list[bool]:
    """Whether pairs are concurrent: first those that measure the goal, then those for our own clock."""
    if reading.facts.rules_version == 1:
        return [False]
    concurrent = pairing.choose(reading).mode == "concurrent"
    return [concurrent, concurrent or (reading.plan.must_corroborate and not pairing.obstacle(reading))]


def _report(reading: Reading) -> tuple[Assessment, Check]:
    plan, metric, pairings = reading.plan, reading.plan.metric, _pairings(reading)
    pairs = reading.pairs(Phase.PAIR, concurrent=pairings[0])
    check = Check(
        quality_runs_candidate=_noticed(reading, Phase.QUALITY), measure_runs_candidate=_noticed(reading, Phase.WARMUP)
    )
    noticed = {"quality": check.quality_runs_candidate, "measure": check.measure_runs_candidate}
    if blind := [name for name, did in noticed.items() if did is False]:
        message = (
            f"A deliberately broken copy got through the {' and the '.join(blind)} command, which therefore does not "
            "run the candidate. Look for an installed copy, a missing build, or an absolute path; use {candidate}."
        )
        return Assessment(verdict=Verdict.FAIL, reason="candidate_not_run", message=message), check
    if len(pairs) < MIN_PAIRS:
        return assess.of_too_little_time(reading, MIN_PAIRS), check

    first, second = [pair.baseline for pair in pairs], [pair.candidate for pair in pairs]
    # Within pairs, since what both sides share, such as a seed's harder inputs, is no noise to the decision.
    spread = math.sqrt(statistics.fmean((a - b) ** 2 for a, b in zip(first, second, strict=True)) / 2)
    smallest = decision.smallest_detectable_gain(
        first, second, direction=metric.direction, scale=metric.scale, max_pairs=plan.most_pairs
    )
    if metric.scale == "ratio":
        spread = 100 * spread / statistics.fmean(first + second)
        check.noise_pct, check.smallest_detectable_gain_pct = spread, smallest
    else:
        check.noise, check.smallest_detectable_gain = spread, smallest
    opening = reading.blocks[0].ending["seconds"] if reading.blocks[0].ending else 0
    # A final also takes solo pairs, or concurrent ones for our own clock, and may replay a seed.
    others = plan.looks[0] if any(pairings) else 0
    if reading.facts.rules_version > 1 and not plan.repetitions:
        others += slow_seeds.REPLAYS
    for_fewest, for_all = (
        math.ceil(TIME_MARGIN * (opening + count * (reading.seconds_per_pair() or 0)))
        for count in (plan.looks[0], plan.most_pairs + others)
    )
    check.timeout_needed_seconds = for_all

    too_short = f"The time-out of {plan.evaluation_timeout_seconds:g} s is too short for"
    unit = metric.gain_unit
    assessment = Assessment(
        verdict=Verdict.PASS,
        reason="protocol_sound",
        message=f"The protocol notices a broken copy. Noise is {spread:.3g}{unit}; the smallest gain that stands out "
        f"over {plan.most_pairs} pairs is about {smallest:.2g}{unit}, and they need {for_all} s.",
        quality_passed=True,
        baseline_score=statistics.median(first + second),
        pairs=len(pairs),
    )
    if for_fewest > plan.evaluation_timeout_seconds:
        assessment.verdict, assessment.reason = Verdict.INCONCLUSIVE, "insufficient_time"
        assessment.message += f" {too_short} even the {plan.looks[0]} pairs that could decide."
    elif for_all > plan.evaluation_timeout_seconds:
        assessment.warnings = [f"{too_short} all {plan.most_pairs} pairs."]
    if reading.facts.rules_version > 1:
        assessment.pairing = pairing.choose(reading)
        if plan.is_corroborated and not plan.must_corroborate and not plan.judge_reads_the_clock:
            assessment.message += " The plan takes the script's word for its times, so only that will vouch for a gain."
        if plan.must_corroborate:
            clocked = reading.pairs(Phase.PAIR, concurrent=pairings[-1])
            _add_what_our_clock_confirms(reading, assessment, check, pairs, clocked if clocked[2:] else pairs)
    return assessment, check


def _add_what_our_clock_confirms(
    reading: Reading, assessment: Assessment, check: Check, pairs: list[Pair], clocked: list[Pair]
) -> None:
    plan, timing = reading.plan, reading.plan.metric.timing
    first, second = [p.baseline_seconds or 1e-6 for p in clocked], [p.candidate_seconds or 1e-6 for p in clocked]
    of_process = decision.smallest_detectable_gain(
        first, second, direction="minimize", scale="ratio", max_pairs=plan.most_pairs
    )
    share = corroborate.timed_share(plan.metric, pairs) if timing and timing.kind == "time" else None
    check.smallest_confirmable_gain_pct = smallest = of_process / min(share or 1, 1)
    if share is None:
        assessment.message += (
            f" Our own clock can confirm a gain from about {smallest:.2g}% of the whole process. Unless the script "
            "reports a time with its unit, the gain of the whole process may be all that is claimed."
        )
        return
    part = f"The reported time is {100 * share:.3g}% of its process"
    if smallest >= 100 or share > 1 / corroborate.SLACK:
        if assessment.verdict is Verdict.PASS:
            assessment.verdict, assessment.reason = Verdict.FAIL, "metric_not_corroborated"
            assessment.message = f"{part}, so our own clock cannot confirm a gain in it. {explain.TIMING_ADVICE}"
    elif smallest > max(NOTABLE_GAIN_PCT, plan.gate):
        assessment.warnings.append(
            f"{part}, so our own clock confirms only gains above {smallest:.0f}%. {explain.TIMING_ADVICE}"
        )
    else:
        assessment.message += f" {part}, and our own clock can confirm a gain in it from about {smallest:.2g}%."


def _noticed(reading: Reading, phase: Phase) -> bool | None:
    if any(fault.order and (fault.order.phase, fault.order.side) == (phase, Side.BROKEN) for fault in reading.faults):
        return True
    return False if reading.durations(phase, Side.BROKEN) else None
