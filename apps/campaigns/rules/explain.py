"""The messages that explain a verdict."""

from apps.campaigns.decision import Decision
from apps.campaigns.rules.measuring import metrics
from apps.campaigns.rules.measuring.corroborate import Finding
from apps.campaigns.rules.measuring.slow_seeds import SlowCase
from apps.campaigns.rules.plan import Plan, show_value
from apps.campaigns.rules.records import Assessment, MetricRow, Verdict

MAX_NAMED = 5
TIMING_ADVICE = (
    "Time a longer part of the process and report the whole of it, or let the kit do the timing. "
    "To take the script at its word, start with --allow-setup-cost."
)
_NAMES = {"peak_memory": "Peak memory", "cpu_seconds": "CPU time"}
_VOUCHERS = {
    "our_clock": "Our clock vouches for the gain.",
    "isolated_judge": "An isolated judge vouches for the gain.",
    "script": "Only the script vouches for the gain.",
}


def conclude(plan: Plan, assessment: Assessment) -> Assessment:
    assessment.message = " ".join([assessment.message, *remarks(assessment, plan)])
    return assessment


def remarks(assessment: Assessment, plan: Plan) -> list[str]:
    """The caveats to show beside a gain."""
    sentences = []
    if assessment.reported_improvement is not None:
        reported = plan.metric.show_gain(assessment.reported_improvement)
        sentences.append(f"The script reports {reported}, which is more than our clock supports.")
    if plan.metric.timing and assessment.own_clock and assessment.gain is not None:
        sentences.append(f"By our own clock the whole process gains {assessment.own_clock.improvement_pct:+.1f}%.")
    if plan.metric.key and assessment.vouched_by and assessment.verdict is Verdict.PASS:
        sentences.append(_VOUCHERS[assessment.vouched_by])
    for row in metrics.doubled(assessment.metrics):
        factor = 1 + (row.change_pct or 0) / 100
        sentences.append(f"{_NAMES[row.key]} is {factor:,.1f} times the baseline's: {row.values_shown}.")
    if assessment.verdict is Verdict.PASS and (one_in := assessment.may_miss_one_in):
        unit = "seed" if plan.is_seeded else "run"
        sentences.append(f"It could have missed a bad case rarer than 1 {unit} in {one_in}.")
    return sentences


def broken_guards(rows: list[MetricRow]) -> str:
    worst_first = sorted(rows, key=lambda row: -abs(row.change_pct or 0))
    return f"A guard is broken: {_listed(worst_first)}."


def unsure_guards(rows: list[MetricRow], pairs: int) -> str:
    return f"After {pairs} pairs, a guard is not shown to hold: {_listed(rows)}. A pass needs that."


def unsure_workloads(rows: list[MetricRow]) -> str:
    return f"A workload may have got worse, though the noise leaves that open: {_listed(rows)}."


def slow_case(plan: Plan, case: SlowCase, seeds: int) -> str:
    return (
        f"{_outlier(plan, case)} It did so again when the seed was replayed. With {case.count} such in {seeds} seeds, "
        f"it is not shown to be {'no worse' if case.workload else 'better'} in total."
    )


def unreplayed_case(plan: Plan, case: SlowCase, *, resumable: bool) -> str:
    advice = " Resume and run the final again: it keeps its pairs." if resumable else ""
    return f"{_outlier(plan, case)} There was no time to replay that seed, and so to tell why.{advice}"


def _outlier(plan: Plan, case: SlowCase) -> str:
    theirs, ours = (show_value(value, plan.metric.unit) for value in case.values)
    what = case.workload or "it"
    return (
        f"The candidate is usually better, but on seed {case.seed} {what} gave {ours} against the baseline's {theirs}."
    )


def not_corroborated(plan: Plan, reported: Decision, finding: Finding) -> str:
    said = f"The script reports {plan.metric.show_gain(reported.estimate or 0)}, but {finding.figures}."
    if finding.state == "ruled_out":
        return (
            f"{said} So the timer was tampered with, or time moved out of what it counts: to import time for example, "
            "or into waiting. If such set-up is fair here, start with --allow-setup-cost."
        )
    return f"{said} That confirms no gain{' above the gate' if plan.gate else ''}. {TIMING_ADVICE}"


def _listed(rows: list[MetricRow]) -> str:
    def one(row: MetricRow) -> str:
        if row.baseline is None:
            return f"{row.key} was not measured"
        interval = f", interval {row.interval_shown}" if row.interval_shown else ""
        return f"{row.key} went from {row.values_shown} ({row.change_shown}{interval}), against a limit of {row.guard}"

    rest = len(rows) - MAX_NAMED
    return "; ".join(map(one, rows[:MAX_NAMED])) + (f"; and {rest} more" if rest > 0 else "")
