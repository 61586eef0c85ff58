"""Turn a statistical decision, or a fault, into an Assessment."""

import re
import statistics

from apps.campaigns.decision import Decision
from apps.campaigns.rules.plan import Plan
from apps.campaigns.rules.reading import Blame, Fault, Reading
from apps.campaigns.rules.records import LOG_FOLLOWS, Assessment, Kind, Pair, Pairing, Phase, Side, Verdict

WORSE_IN_TOTAL = (
    "The candidate is usually better, but worse in total: now and then it does far worse than the baseline."
)
NO_ERROR_RATE = "A fixed number of pairs was compared by medians, so noise may explain the result."
SAME_AS_BASELINE = "The candidate's files are identical to the baseline's. Is the edited file among the declared ones?"
_NO_NETWORK = re.compile(
    "network is unreachable|name resolution|name or service not known|resolve host|connection refused|getaddrinfo",
    re.IGNORECASE,
)


def of_decision(reading: Reading, decision: Decision, pairs: list[Pair], *, out_of_time: bool) -> Assessment:
    plan = reading.plan
    assert decision.estimate is not None
    identical = reading.facts.candidate_sha256 == plan.baseline_sha256 and not plan.in_place
    passed = decision.outcome == "pass" and not identical
    reason = "gain_not_established" if identical or decision.reason is None else decision.reason
    warnings = {
        WORSE_IN_TOTAL: decision.worse_in_total,
        NO_ERROR_RATE: plan.repetitions,
        SAME_AS_BASELINE: identical,
        f"The evaluation's time ran out before all {plan.most_pairs} pairs; more might have shown a gain.": out_of_time,
    }
    assessment = Assessment(
        verdict=Verdict.PASS if passed else Verdict.FAIL,
        reason=reason,
        message=_explain(plan, decision, reason),
        quality_passed=quality_passed(reading),
        score=statistics.median(pair.candidate for pair in pairs[: decision.pairs]),
        baseline_score=statistics.median(pair.baseline for pair in pairs[: decision.pairs]),
        pairs=decision.pairs,
        significance="established" if reason in ("gain_established", "regression") else "not_established",
        warnings=[text for text, applies in warnings.items() if applies],
    )
    _set_gain(plan, assessment, decision)
    return assessment


def lower_to(plan: Plan, assessment: Assessment, supported: Decision) -> None:
    """Claim no more of a reported gain than our own clock supports."""
    if supported.estimate != assessment.gain:
        assessment.reported_improvement = assessment.gain
    _set_gain(plan, assessment, supported)
    assessment.message = _explain(plan, supported, assessment.reason)


def overrule(assessment: Assessment, reason: str, message: str) -> Assessment:
    """Make the assessment a FAIL, whatever the goal showed. Its gain is kept only if a guard is the cause."""
    assessment.verdict, assessment.reason, assessment.message = Verdict.FAIL, reason, message
    assessment.significance = "not_established"
    if not reason.startswith("guard_"):
        assessment.improvement_pct = assessment.improvement = assessment.speedup = None
        assessment.interval_pct = assessment.interval = None
    return assessment


def of_fault(reading: Reading, fault: Fault) -> Assessment:
    order = fault.order
    # In a check both sides are the baseline, and a profile judges nothing.
    challenger = order is not None and order.side is Side.CANDIDATE and not reading.facts.kind.is_aside
    verdict, reason, message = Verdict.INCONCLUSIVE, fault.reason, fault.message
    if fault.blame is Blame.REJECTION and challenger:
        verdict = Verdict.FAIL
    elif fault.blame is Blame.REJECTION and reading.facts.kind is not Kind.PROFILE:
        who = "best so far" if order and order.side is Side.BEST else "baseline"
        reason, message = "baseline_rejected", f"The protocol rejects the {who}, so nothing can be compared. {message}"
    elif challenger and _only_its_build_failed(reading, fault):
        verdict, reason = Verdict.FAIL, "build_failed"
    elif order and challenger and crash_may_fail(reading, fault) and reading.durations(order.phase, Side.BASELINE):
        verdict, reason = Verdict.FAIL, "candidate_failure"
    offline = order and order.phase is not Phase.BUILD and reading.facts.sandboxed and not reading.plan.network
    if offline and _NO_NETWORK.search(fault.log_tail):
        message += " Measure and quality steps have no network, unless the plan has --network."
    if order and order.side is Side.BASELINE and fault.log_tail and not reading.plan.has_protocol:
        message += _unlike_a_shell(reading.plan)
    if order and order.concurrent and reading.plan.pairing == "concurrent" and fault.blame is Blame.CRASH:
        message += " It ran beside the other side. If they need the same file or port, use --pairing serial."
    at_quality = order is not None and order.phase is Phase.QUALITY
    return Assessment(
        verdict=verdict,
        reason=reason,
        message=message + (LOG_FOLLOWS + fault.log_tail if fault.log_tail else ""),
        quality_passed=False if verdict is Verdict.FAIL and at_quality else quality_passed(reading),
        pairs=len(reading.pairs(Phase.PAIR, concurrent=reading.is_mostly_concurrent)),
    )


def of_too_little_time(reading: Reading, fewest: int, pairing: Pairing | None = None) -> Assessment:
    have = len(reading.pairs(Phase.PAIR, concurrent=pairing is not None and pairing.mode == "concurrent"))
    seconds = reading.seconds_per_pair()
    message = f"The evaluation's {reading.facts.time_limit:.0f} s are too few for the {fewest} pairs that could decide"
    if reading.cut_short:
        message += f"; they ran out at step {reading.cut_short.name}"
    if seconds:
        message += f"; one pair takes about {seconds:.3g} s"
    if reading.facts.kind is Kind.FINAL:
        message += f". Resume and run the final again: it keeps its {have} pairs."
    elif reading.facts.kind is Kind.RUN:
        message += ". Give a larger --evaluation-timeout-seconds, a smaller workload, or --repetitions."
    elif reading.facts.time_limit < reading.plan.evaluation_timeout_seconds:
        advice = (
            "The final needs every round, so resume only to try a faster candidate"
            if reading.plan.round_mode == "exact"
            else "If a round has had a PASS or a FAIL, resume and run the final"
        )
        message += f". The campaign's time is nearly up. {advice}. Otherwise start one with a larger --max-minutes."
    else:
        message += (
            ". If the candidate is the slow one, resume and try another. Otherwise start a campaign with a larger "
            "--evaluation-timeout-seconds, a smaller workload, or --repetitions."
        )
    return Assessment(
        verdict=Verdict.INCONCLUSIVE,
        reason="insufficient_time",
        message=message,
        quality_passed=quality_passed(reading),
        pairs=have,
        pairing=pairing,
    )


def crash_may_fail(reading: Reading, fault: Fault) -> bool:
    return fault.blame is Blame.CRASH and reading.plan.on_crash == "fail"


def _only_its_build_failed(reading: Reading, fault: Fault) -> bool:
    """Whether the candidate's build ended with an error, just after the baseline's had succeeded beside it."""
    step = next((step for block in reading.blocks for step in block.steps if step.order == fault.order), None)
    is_an_error = step and step.order.phase is Phase.BUILD and 0 < (step.exit_code or 0) < 128  # and no signal
    return bool(is_an_error and reading.facts.rules_version > 1 and reading.durations(Phase.BUILD, Side.BASELINE))


def _unlike_a_shell(plan: Plan) -> str:
    """How a step differs from the user's shell, in which the same command may well work."""
    text = " If it works in your shell: a step has an empty HOME, and few variables besides those of --env."
    if plan.in_place:
        return text
    text += " It runs in a copy of the declared files"
    if plan.left_out:
        text += f", without {', '.join(plan.left_out[:10])}. Name what it needs with --include, or make it in the build"
    return f"{text}."


def quality_passed(reading: Reading) -> bool | None:
    return True if reading.durations(Phase.QUALITY, Side.CANDIDATE) else None


def _set_gain(plan: Plan, assessment: Assessment, decision: Decision) -> None:
    assert decision.estimate is not None
    if plan.metric.scale == "difference":
        assessment.improvement, assessment.interval = decision.estimate, decision.interval
        return
    assessment.improvement_pct, assessment.interval_pct = decision.estimate, decision.interval
    share = decision.estimate / 100
    assessment.speedup = 1 + share if plan.metric.direction == "maximize" else 1 / (1 - share) if share < 1 else None


def _explain(plan: Plan, decision: Decision, reason: str) -> str:
    show = plan.metric.show_gain
    figures = f"{show(decision.estimate or 0)} over {decision.pairs} pairs"
    if decision.interval:
        figures += f" (98% interval {show(decision.interval[0])} to {show(decision.interval[1])})"
    gate = f" above the gate of {plan.gate:g}{plan.metric.gain_unit}" if plan.gate else ""
    return {
        "gain_established": f"A gain{gate} is established: {figures}.",
        "gate_met": f"The medians meet the gate: {figures}. Significance is not established.",
        "regression": f"The candidate is worse than the baseline: {figures}.",
        "gain_not_established": f"No gain{gate} is established: {figures}.",
    }[reason]
