"""Decide from the saved results which steps to run next, or give the verdict. Nothing here measures."""

from collections.abc import Iterator, Sequence
from typing import Any

from apps.campaigns.rules import assess, check, diagnostics, orders, profiling, selection, version1
from apps.campaigns.rules.measuring import measure, metrics, pairing
from apps.campaigns.rules.plan import RULES_VERSION, Plan
from apps.campaigns.rules.reading import Blame, Fault, Reading
from apps.campaigns.rules.records import (
    Assessment,
    Facts,
    Judgement,
    Kind,
    Order,
    Phase,
    SavedBlock,
    Selection,
    Side,
    Verdict,
)

Move = list[Order] | Judgement
_AGAINST_BASELINE = {1: version1.against_baseline, RULES_VERSION: measure.against_baseline}


def next_move(
    plan: Plan, facts: Facts, blocks: list[SavedBlock], changed_at_end: Sequence[tuple[Side, str]] = ()
) -> Move:
    """The next steps, or the verdict. `changed_at_end` has the sources that the closing hash found changed."""
    if facts.rules_version not in _AGAINST_BASELINE:
        raise ValueError(f"it is judged by version {facts.rules_version} of the rules, which this release lacks")
    reading = Reading(plan, facts, blocks)
    if facts.kind is Kind.FINAL and facts.candidate_sha256 == plan.baseline_sha256:
        message = "No round beat the baseline, so there is nothing to measure and nothing to claim."
        return conclude(reading, Assessment(verdict=Verdict.FAIL, reason="no_improvement", message=message))
    opening = profiling.opening(reading) if facts.kind is Kind.PROFILE else orders.opening(plan, facts)
    if opening and not blocks:
        return opening

    faults = [fault for fault in reading.faults if not (fault.order and fault.order.side is Side.BROKEN)]
    if (shared := pairing.contention(reading)) and shared.order:
        # The same seed is run alone. If that fails too, it leaves a fault of its own.
        if reading.replays_ordered:
            faults.remove(shared)
        elif reading.seconds_left > 0 and not changed_at_end:
            return orders.replays(facts, shared.order.seed, 0, 1)
    for side, path in changed_at_end:
        if side is not Side.BROKEN:
            message = f"{path} no longer matches its hash."
            faults.append(Fault(Blame.REJECTION, "source_modified", message, Order(Phase.PAIR, side)))
    if faults:
        return _after_fault(reading, faults[0])
    if facts.kind is Kind.CHECK:
        step = check.next_step(reading)
        return step if isinstance(step, list) else conclude(reading, step[0], check=step[1])
    if facts.kind is Kind.PROFILE:
        outcome, profile = profiling.report(reading)
        return conclude(reading, outcome, profile=profile)

    assessment = _AGAINST_BASELINE[facts.rules_version](reading)
    if isinstance(assessment, list):
        return assessment
    if facts.kind is not Kind.ROUND or assessment.verdict is not Verdict.PASS:
        return conclude(reading, assessment)
    chosen = selection.select(reading, assessment)
    return chosen if isinstance(chosen, list) else conclude(reading, assessment, selection=chosen)


def conclude(reading: Reading, assessment: Assessment, **more: Any) -> Judgement:
    assessment.warnings = [*assessment.warnings, *reading.facts.warnings, *_other_load(reading)]
    if reading.facts.kind is Kind.ROUND:
        stays = Selection(outcome="not_passed", promoted=False, message="Only a PASS can replace the best.")
        more.setdefault("selection", stays)
    concurrent = assessment.pairing.mode == "concurrent" if assessment.pairing else reading.is_mostly_concurrent
    pairs = reading.pairs(Phase.PAIR, concurrent=concurrent)
    if reading.facts.rules_version > 1:
        assessment.diagnostics = diagnostics.of(reading)
        if not assessment.metrics and assessment.verdict is not Verdict.INCONCLUSIVE:
            assessment.metrics = metrics.rows(reading, pairs)
    return Judgement(
        assessment=assessment,
        cleanup_unknown=any(fault.reason == "execution_lost" for fault in reading.faults),
        pairs=pairs,
        other_pairs=reading.pairs(Phase.PAIR, concurrent=not concurrent),
        head_to_head=reading.head_to_head,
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
