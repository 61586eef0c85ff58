"""What one timed step gave, and how the two of a pair are put together."""

import contextlib
import statistics
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from apps.campaigns.rules.measuring import outputs, workloads
from apps.campaigns.rules.measuring.workloads import Workloads
from apps.campaigns.rules.plan import Plan
from apps.campaigns.rules.records import Pair, Phase, SavedStep, Side
from apps.runners.daemon.execution import results
from apps.runners.daemon.execution.results import Rejected, Unusable
from apps.schemas import storable

MAX_NAMED = 5
USAGE = ("cpu_seconds", "parallel_seconds", "peak_memory", "waited_seconds")


@dataclass(frozen=True)
class Sample:
    step: SavedStep
    seconds: float  # by our own clock
    value: float | None  # None where there are several workloads
    workloads: Workloads | None = None
    outputs: Any = None
    guarded: dict[str, float] = field(default_factory=dict)


def read(plan: Plan, step: SavedStep, reported: float | None) -> Sample:
    """The Sample of one timed step. Raises Unusable."""
    seconds, metric, several = own_seconds(step), plan.metric, None
    if metric.format:
        several = workloads.read(step.result, metric, cpu_time=step.order.concurrent and metric.clock == "cpu")
        if not several.values and step.order.side is not Side.CANDIDATE:
            where = f"at {metric.name!r}" if metric.format == "pattern" else "that ran"
            raise Unusable("metric_invalid", f"the result has no workload {where}")
    produced = results.output_of(step.result, plan.outputs.key) if plan.outputs else None
    return Sample(step, seconds, reported if metric.key else seconds, several, produced, guarded_values(plan, step))


def own_seconds(step: SavedStep) -> float:
    """A step's time by our clock. On a shared core it is CPU time plus waiting: wall time counts the other side."""
    if step.order.concurrent and step.usage:
        return max(1e-6, step.usage["cpu_seconds"] + (step.usage["waited_seconds"] or 0))
    return step.seconds


def guarded_values(plan: Plan, step: SavedStep) -> dict[str, float]:
    """The numbers in a step's result that a guard names."""
    found = {}
    for key in {guard.key for guard in plan.guards if not guard.is_built_in}:
        with contextlib.suppress(Unusable, LookupError):
            value = results.find(results.parse(step.result), key)
            if type(value) in (int, float) and abs(value) <= 1e300:
                found[key] = float(value)
    return found


def pair(plan: Plan, other: Sample, candidate: Sample, first: Side, names: Collection[str]) -> Pair:
    """Join two samples. Only the baseline's workloads, `names`, count. Raises Rejected."""
    order = candidate.step.order
    _require_same_outputs(plan, other, candidate)
    both = other, candidate
    theirs, ours = (sample.workloads.values if sample.workloads else {} for sample in both)
    if missing := [name for name in names if name not in ours]:
        more = f" and {len(missing) - MAX_NAMED} more" if len(missing) > MAX_NAMED else ""
        listed = ", ".join(missing[:MAX_NAMED]) + more
        raise Rejected("workload_missing", f"The timed step {order.name} lacks the baseline's {listed}.")
    each = {name: (theirs[name], ours[name]) for name in names if name in theirs}
    values = [
        statistics.geometric_mean(side) if plan.metric.format else sample.value
        for sample, side in zip(both, list(zip(*each.values(), strict=True)) or ((), ()), strict=True)
    ]
    timed = [(sample.workloads and sample.workloads.timed_seconds) or 0 for sample in both]
    return Pair(
        number=order.number,
        seed=order.seed,
        first=first,
        concurrent=order.concurrent,
        baseline=values[0],
        candidate=values[1],
        baseline_seconds=other.seconds,
        candidate_seconds=candidate.seconds,
        usage=_known_of_both(other.step.usage or {}, candidate.step.usage or {}, USAGE),
        guarded=_known_of_both(other.guarded, candidate.guarded, sorted(other.guarded)),
        workloads=each,
        timed_seconds=timed if all(0 < seconds < 1e9 for seconds in timed) else None,
        untimed_seconds=min(1e9, candidate.workloads.untimed_seconds) if candidate.workloads else 0,
    )


def _known_of_both(theirs: Any, ours: Any, keys: Iterable[str]) -> dict[str, tuple[float, float]]:
    both = {key: (theirs.get(key), ours.get(key)) for key in keys}
    return {key: values for key, values in both.items() if None not in values}


def _require_same_outputs(plan: Plan, other: Sample, candidate: Sample) -> None:
    if (wanted := plan.outputs) is None:
        return
    order = candidate.step.order
    room = 2 if order.phase is Phase.HEAD_TO_HEAD else 1  # there each side may lie a whole tolerance from the baseline
    rtol, atol = room * wanted.rtol, room * wanted.atol
    if found := storable(outputs.difference(other.outputs, candidate.outputs, wanted.key, rtol, atol)):
        message = f"The timed step {order.name} did not compute what the {other.step.order.side} did: {found}."
        raise Rejected("outputs_differ", message)
