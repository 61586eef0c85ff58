"""From the saved results so far: the steps to run next, or the verdict. Nothing here measures."""

from collections.abc import Iterator, Sequence
from typing import Any

from apps.campaigns import decision
from apps.campaigns.decision import Decision
from apps.campaigns.rules import assess, check, corroborate, orders
from apps.campaigns.rules.plan import RULES_VERSION, Plan
from apps.campaigns.rules.reading import Blame, Fault, Reading
from apps.campaigns.rules.records import (
    Assessment,
    Facts,
    Judgement,
    Kind,
    Order,
    Pair,
    Phase,
    SavedBlock,
    Selection,
    Side,
    Verdict,
)

Move = list[Order] | Judgement


def next_move(
    plan: Plan, facts: Facts, blocks: list[SavedBlock], changed_at_end: Sequence[tuple[Side, str]] = ()
) -> Move:
    """`changed_at_end` is what the closing hash of all sources found, once there is a verdict to confirm."""
    if plan.rules_version != RULES_VERSION:
        raise ValueError(f"the plan is judged by version {plan.rules_version} of the rules, which this release lacks")
    reading = Reading(plan, facts, blocks)
    if facts.kind is Kind.FINAL and facts.candidate_sha256 == plan.baseline_sha256:
        message = "No round beat the baseline, so there is nothing to measure and nothing to claim."
        return conclude(reading, Assessment(verdict=Verdict.FAIL, reason="no_improvement", message=message))
    if not blocks and (opening := orders.opening(plan, facts)):
        return opening

    faults = [fault for fault in reading.faults if not (fault.order and fault.order.side is Side.BROKEN)]
    for side, path in changed_at_end:
        if side is not Side.BROKEN:
            message = f"{path} no longer matches its hash."
            faults.append(Fault(Blame.REJECTION, "source_modified", message, Order(Phase.PAIR, side)))
    if faults:
        return _after_fault(reading, faults[0])
    if facts.kind is Kind.CHECK:
        step = check.next_step(reading)
        return step if isinstance(step, list) else conclude(reading, step[0], check=step[1])

    result = _sample(reading, Phase.PAIR, plan.gate)
    if isinstance(result, list):
        return result
    if not result.pairs:
        return conclude(reading, assess.of_too_little_time(reading, plan.looks[0]))
    assessment = assess.of_decision(
        reading, result, reading.pairs(Phase.PAIR), out_of_time=result.outcome == "continue"
    )
    if assessment.verdict is Verdict.PASS and corroborate.applies(plan):
        finding = corroborate.examine(plan, reading.pairs(Phase.PAIR)[: result.pairs])
        if finding.state == "needs_pairs" and (more := _up_to_next_look(reading, Phase.PAIR, decided=True)):
            return more
        corroborate.amend(plan, assessment, finding)
    if facts.kind is not Kind.ROUND or assessment.verdict is not Verdict.PASS:
        return conclude(reading, assessment)
    selection = _select(reading, assessment)
    return selection if isinstance(selection, list) else conclude(reading, assessment, selection=selection)


def conclude(reading: Reading, assessment: Assessment, **more: Any) -> Judgement:
    assessment.warnings = [*assessment.warnings, *reading.facts.warnings, *_other_load(reading)]
    if reading.facts.kind is Kind.ROUND:
        stays = Selection(outcome="not_passed", promoted=False, message="Only a PASS can replace the best.")
        more.setdefault("selection", stays)
    return Judgement(
        assessment=assessment,
        cleanup_unknown=any(fault.reason == "execution_lost" for fault in reading.faults),
        pairs=reading.pairs(Phase.PAIR),
        head_to_head=reading.pairs(Phase.HEAD_TO_HEAD),
        **more,
    )


def _other_load(reading: Reading) -> Iterator[str]:
    endings = [block.ending for block in reading.blocks if block.ending]
    if cpus := max((ending.get("other_cpus", 0) for ending in endings), default=0):
        yield f"Other work kept up to {cpus:g} of the machine's CPUs busy during the measurement."
    if processes := max((ending.get("other_gpu_processes", 0) for ending in endings), default=0):
        yield f"Other processes were on the measurement's GPUs: {processes}."


def _after_fault(reading: Reading, fault: Fault) -> Move:
    order = fault.order
    # With no warm-up, the coin may have sent the candidate first. Only the baseline can show whose crash it is.
    if (
        order
        and (order.phase, order.side) == (Phase.PAIR, Side.CANDIDATE)
        and assess.crash_may_fail(reading, fault)
        and not reading.durations(Phase.PAIR, Side.BASELINE)
        and not reading.ordered(Phase.WARMUP, Side.BASELINE)
        and reading.seconds_left > 0
    ):
        return [Order(Phase.WARMUP, Side.BASELINE, 1, order.seed)]
    return conclude(reading, assess.of_fault(reading, fault))


def _sample(reading: Reading, phase: Phase, gate: float) -> list[Order] | Decision:
    """The pairs up to the next look, or the decision. One that still says `continue` means that time ran out."""
    result = _decide(reading.plan, reading.pairs(phase), gate)
    return (result.outcome == "continue" and _up_to_next_look(reading, phase, decided=bool(result.pairs))) or result


def _up_to_next_look(reading: Reading, phase: Phase, *, decided: bool) -> list[Order]:
    """Nothing, where no look is left or no time for it. `decided` says whether there has been a look."""
    plan, have = reading.plan, len(reading.pairs(phase))
    if have >= plan.most_pairs or reading.seconds_left <= 0:
        return []
    wanted = next(look for look in plan.looks if look > have) - have
    room = reading.pairs_that_fit()
    if room is None or room < wanted:
        if not reading.ordered(Phase.PAIR, Side.CANDIDATE):
            wanted = 1  # warm-ups can be far slower than pairs, so time one before giving up
        elif reading.facts.kind is Kind.FINAL and room and not decided:
            wanted = room  # too few to decide, but the next try keeps them
        else:
            return []
    return orders.pairs(plan, reading.facts, phase, range(have + 1, have + wanted + 1))


def _decide(plan: Plan, pairs: list[Pair], gate: float) -> Decision:
    baseline, candidate = [pair.baseline for pair in pairs], [pair.candidate for pair in pairs]
    direction, scale = plan.metric.direction, plan.metric.scale
    if not plan.repetitions:
        return decision.decide(
            baseline,
            candidate,
            direction=direction,
            scale=scale,
            min_improvement_pct=gate,
            min_improvement=gate,
            max_pairs=plan.max_pairs,
        )
    if len(pairs) < plan.repetitions:
        return Decision("continue")
    return decision.compare_medians(baseline, candidate, direction=direction, scale=scale, gate=gate)


def _select(reading: Reading, assessment: Assessment) -> list[Order] | Selection:
    """Raw scores of different attempts are never compared, since machines drift."""
    plan, facts, rival = reading.plan, reading.facts, reading.facts.rival
    if rival is None:
        return Selection(outcome="first_pass", promoted=True, message="It beats the baseline, and is the new best.")
    best = f"round {rival.round}"
    if rival.sha256 == facts.candidate_sha256:
        return Selection(outcome="same_as_best", promoted=False, message=f"Its files are those of {best}, which stays.")
    ours, theirs = assessment.gain_interval, rival.interval
    if ours and theirs and ours[0] > theirs[1]:
        message = f"Its whole interval lies above that of {best}, so it is the new best."
        return Selection(outcome="clearly_better", promoted=True, message=message)
    if ours and theirs and ours[1] < theirs[0]:
        message = f"Its whole interval lies below that of {best}, which stays."
        return Selection(outcome="clearly_worse", promoted=False, message=message)

    if reading.seconds_left > 0 and not reading.ordered(Phase.COMPILE, Side.BEST):
        warmups = [orders.single(facts, Phase.WARMUP, Side.BEST, number) for number in range(1, plan.warmups + 1)]
        return [*orders.preparation(plan, Side.BEST), *warmups]
    result = _sample(reading, Phase.HEAD_TO_HEAD, gate=0)
    if isinstance(result, list):
        return result
    if result.outcome == "continue":
        message = f"Time ran out before it was shown to beat {best} head to head, so {best} stays."
        return Selection(outcome="out_of_time", promoted=False, message=message, pairs=result.pairs)
    figures = f"{plan.metric.show_gain(result.estimate or 0)} over {result.pairs} pairs"
    if result.outcome == "pass":
        message = f"It beat {best} head to head ({figures}), and is the new best."
        return Selection(outcome="won_head_to_head", promoted=True, message=message, pairs=result.pairs)
    message = f"It did not beat {best} head to head ({figures}), so {best} stays."
    return Selection(outcome="best_not_beaten", promoted=False, message=message, pairs=result.pairs)
