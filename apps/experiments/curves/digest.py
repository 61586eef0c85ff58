"""A run's curves in a few lines, by which a woken agent can judge it."""

import math
import struct
from collections.abc import Iterable

from django.db.models import OuterRef, Subquery

from apps.agents.models import Awaited
from apps.agents.rules.conditions import Condition, Goal, usual_goal
from apps.experiments.models import Chunk, Experiment, Series
from apps.experiments.rules import trend
from apps.experiments.rules.points import SYSTEM, shown

MAX_CURVES = 4
MAX_PEERS = 100
MAX_TREND_POINTS = 2000


def of(experiment_id: str) -> list[str]:
    """One line for each of a few curves: first those that a condition names, then those that have a known goal."""
    curves = list(Series.objects.filter(resource__experiments=experiment_id))
    if not curves:
        return []
    experiment = Experiment.objects.select_related("task").defer("task__prompt").get(pk=experiment_id)
    goals = _named_by_conditions(experiment_id)
    curves = [series for series in curves if series.name in goals or not series.name.startswith(SYSTEM)]
    curves.sort(key=lambda series: (series.name not in goals, usual_goal(series.name) is None))
    lines = [_line(experiment, one, goals.get(one.name) or usual_goal(one.name)) for one in curves[:MAX_CURVES]]
    return [*lines, f"sii_get_metrics has {len(curves) - MAX_CURVES} more curves."] if curves[MAX_CURVES:] else lines


def _named_by_conditions(experiment_id: str) -> dict[str | None, Goal | None]:
    row, goals = Awaited.objects.defer("facts").get(target_id=experiment_id), dict[str | None, Goal | None]()
    for condition in [*(Condition.model_validate(one["condition"]) for one in row.met), *row.conditions]:
        goals[condition.metric] = condition.goal or goals.get(condition.metric)
    return goals


def _line(experiment: Experiment, series: Series, goal: Goal | None) -> str:
    parts = [f"{series.name}: {shown(series.last)} at step {series.last_step}"]
    for word, direction in [("best", goal)] if goal else [("lowest", "min"), ("highest", "max")]:
        value, step = series.best(direction)
        parts.append("" if value is None else f"{word} {shown(value)} at step {step}")
    parts += [trend.describe(*_last_points(series)), _rank(experiment, series, goal)]
    return "; ".join(filter(None, parts))


def _last_points(series: Series) -> tuple[list[int], list[float]]:
    """The last fifth of the curve, within limits."""
    wanted = min(max(series.count // 5, trend.MIN_POINTS), MAX_TREND_POINTS)
    chunks = series.chunks.filter(index__gte=max(0, series.count - wanted) // Chunk.POINTS).order_by("index")
    points = [point for chunk in chunks for point in points_in(chunk)][-wanted:]
    return [step for step, _ in points], [value for _, value in points]


def _rank(experiment: Experiment, series: Series, goal: Goal | None) -> str:
    """Runs are compared at this run's step, so that one which is further on does not look better for that."""
    if not (experiment.group and math.isfinite(series.last)):
        return ""
    group = Experiment.objects.filter(session__project=experiment.task.project_id, group=experiment.group)
    others = list(group.exclude(resource=series.resource_id).values_list("resource", flat=True)[:MAX_PEERS])
    step = series.last_step
    peers = Series.objects.filter(resource__in=others, name=series.name, min_step__lte=step, max_step__gte=step)
    holding = Chunk.objects.filter(series=OuterRef("pk"), first_step__lte=step).order_by("-index").values("pk")[:1]
    chunks = Chunk.objects.filter(pk__in=peers.annotate(chunk=Subquery(holding)).values("chunk"))
    values = [[value for at, value in points_in(chunk) if at <= step][-1] for chunk in chunks]
    if not values:
        return ""
    ahead = sum(value > series.last if goal == "max" else value < series.last for value in values)
    order = "best" if goal else "lowest"
    return f"number {ahead + 1} of the {len(values) + 1} in its group at that step, {order} first"


def points_in(chunk: Chunk) -> Iterable[tuple[int, float]]:
    count = len(chunk.steps) // 8
    return zip(struct.unpack(f"<{count}q", chunk.steps), struct.unpack(f"<{count}d", chunk.values), strict=True)
