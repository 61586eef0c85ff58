"""Check the conditions of `wake_when` against a job's curves. No model is called."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

from apps.agents.rules.conditions import Condition, usual_goal
from apps.agents.waking import conditions
from apps.experiments.models import Experiment, Resource, Series
from apps.experiments.rules.points import SYSTEM, shown

NewPoints = Mapping[str, tuple[Sequence[int], Sequence[float]]]  # steps and values, by curve


def able(experiment_ids: Sequence[str]) -> list[str]:
    rows = Experiment.objects.filter(pk__in=experiment_ids, resource__feed__isnull=False)
    return list(rows.values_list("id", flat=True))


def check_latest(experiment_ids: Sequence[str]) -> list[str]:
    """Check new conditions against each curve's last point. The warning is for a name that looks misspelt."""
    warnings = []
    for row in conditions.armed(experiment_ids):
        curves = {series.name: series for series in Series.objects.filter(resource__experiments=row.target_id)}
        own = [name for name in curves if not name.startswith(SYSTEM)]
        if own and (lacking := [one.metric for one in row.conditions if one.metric and one.metric not in curves]):
            warnings.append(f"{row.target_id} has no curve {lacking[0]!r} yet. It has: {', '.join(own[:20])}.")
        latest = {name: ([series.last_step], [series.last]) for name, series in curves.items()}
        conditions.check(row, functools.partial(_evidence, curves, latest))
    return warnings[:1]


def check_points(resource: Resource, new: NewPoints) -> None:
    """Call this in the transaction that stores the points, so that none is missed."""
    for row in conditions.armed(resource.experiments.values("id")):
        curves = {series.name: series for series in resource.series.all()}
        conditions.check(row, functools.partial(_evidence, curves, new))


def check_silence(resource: Resource, idle_seconds: Callable[[], float | None]) -> None:
    """`idle_seconds` asks the job's Runner, so it is called only if a condition needs it."""
    for row in conditions.armed(resource.experiments.values("id")):
        if any(one.no_output_minutes for one in row.conditions) and (seconds := idle_seconds()):
            conditions.check(row, functools.partial(_silence, seconds / 60))


def _silence(minutes: float, condition: Condition) -> str | None:
    is_met = condition.no_output_minutes and minutes >= condition.no_output_minutes
    return f"It has printed nothing and logged no point for {minutes:.0f} min." if is_met else None


def _evidence(curves: Mapping[str, Series], new: NewPoints, condition: Condition) -> str | None:
    if condition.no_output_minutes:
        return None
    for name in new if condition.metric is None else new.keys() & {condition.metric}:
        if condition.no_improvement_steps:
            return _plateau(curves[name], condition)
        for step, value in zip(*new[name], strict=True):
            if words := _crossing(condition, value):
                return f"{name} was {shown(value)} at step {step}, which is {words}."
    return None


def _crossing(condition: Condition, value: float) -> str:
    if condition.above is not None and value > condition.above:
        return f"above {condition.above:g}"
    if condition.below is not None and value < condition.below:
        return f"below {condition.below:g}"
    return "not finite" if condition.not_finite and not math.isfinite(value) else ""


def _plateau(series: Series, condition: Condition) -> str | None:
    best, best_step = series.best(condition.goal or usual_goal(series.name) or "min")
    steps = series.last_step - (series.min_step if best_step is None else best_step)
    if steps < (condition.no_improvement_steps or 0):
        return None
    since = "it has had no finite value" if best is None else f"its best is {shown(best)} at step {best_step}"
    return f"{series.name} has not improved for {steps:,} steps: {since}."
