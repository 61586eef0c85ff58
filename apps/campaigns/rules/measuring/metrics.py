"""A row for each metric of an attempt, and whether its guard holds."""

import statistics
from collections.abc import Iterator, Sequence

from apps.campaigns import decision
from apps.campaigns.decision import ROUNDING, Scale
from apps.campaigns.rules.measuring import sampling, workloads
from apps.campaigns.rules.plan import BUILT_IN_UNITS, Guard, Plan
from apps.campaigns.rules.reading import Reading
from apps.campaigns.rules.records import GuardState, MetricRow, Pair, Role, Side

# A workload that no guard names may get this much worse. Compiling other code can move one by a few per cent.
WORKLOAD_TOLERANCE_PCT = 5
Values = Sequence[tuple[float, float]]


def rows(reading: Reading, pairs: list[Pair]) -> list[MetricRow]:
    if not pairs:
        return []
    plan, shared = reading.plan, sampling.is_concurrent(pairs)
    return [
        _row(plan, key, role, unit, values, guards, widened=shared and (role != "result" and unit != "bytes"))
        for key, role, unit, values, guards in _series(reading, pairs)
        if values or guards
    ]


def doubled(table: list[MetricRow]) -> list[MetricRow]:
    """The rows of CPU time and peak memory that have no guard, and have at least doubled."""
    watched = [row for row in table if row.role == "process" and row.key != "wall_seconds" and not row.guard]
    return [row for row in watched if (row.change_pct or 0) >= 100]


def _series(reading: Reading, pairs: list[Pair]) -> Iterator[tuple[str, Role, str, Values, list[Guard]]]:
    plan, metric = reading.plan, reading.plan.metric

    def named(key: str) -> list[Guard]:
        return [guard for guard in plan.guards if guard.key == key]

    # With several workloads, a guard on the goal's key is one on each of them.
    goal_guards = [] if metric.format or metric.key in BUILT_IN_UNITS else named(metric.name)
    yield metric.name, "goal", metric.unit, [(p.baseline, p.candidate) for p in pairs], goal_guards
    if metric.key:
        seconds = [(p.baseline_seconds, p.candidate_seconds) for p in pairs]
        clocked = [(theirs, ours) for theirs, ours in seconds if theirs and ours]
        yield "wall_seconds", "process", "s", clocked, named("wall_seconds")
    for key in ("cpu_seconds", "peak_memory"):
        yield key, "process", BUILT_IN_UNITS[key], [p.usage[key] for p in pairs if key in p.usage], named(key)

    names, checked = list(pairs[0].workloads), reading.guarded_by_quality
    for key in dict.fromkeys(guard.key for guard in plan.guards if not guard.is_built_in and guard.key != metric.name):
        if not any(workloads.fits(key, name) for name in names):
            values = [p.guarded[key] for p in pairs if key in p.guarded]
            once = tuple(checked[side][key] for side in (Side.BASELINE, Side.CANDIDATE) if key in checked.get(side, ()))
            yield key, "result", "", values or ([(once[0], once[1])] if len(once) == 2 else []), named(key)

    worse = WORKLOAD_TOLERANCE_PCT * (1 if metric.direction == "minimize" else -1)
    for name in names:
        own = named(name) or [g for g in plan.guards if g.key == metric.name or workloads.fits(g.key, name)]
        if not own and len(names) > 1:
            own = [Guard(key=name, limit=worse, upper=worse > 0, percent=True, by_default=True)]
        yield name, "workload", metric.unit, [p.workloads[name] for p in pairs if name in p.workloads], own


def _row(
    plan: Plan, key: str, role: Role, unit: str, values: Values, guards: list[Guard], *, widened: bool
) -> MetricRow:
    row = MetricRow(key=key, role=role, unit=unit, guard=", ".join(guard.shown for guard in guards) or None)
    if not values:
        row.guard_state = "unsure"
        return row
    row.baseline = level = statistics.median(value for value, _ in values)
    if min(map(min, values)) > 0 and not (role == "goal" and plan.metric.scale == "difference"):
        row.change_pct, row.interval_pct = _change(plan, values, "ratio", widened)
        row.change = level * row.change_pct / 100
    if row.change_pct is None or any(not guard.percent for guard in guards):
        row.change, row.interval = _change(plan, values, "difference", widened)
        row.change_pct = row.interval_pct = None
    assert row.change is not None
    row.candidate = float(f"{level + row.change:.12g}") if row.interval or row.interval_pct else _median(values, 1)
    states = [_state(guard, row, values) for guard in guards]
    row.guard_state = next((state for state in ("broken", "unsure", "held") if state in states), None)
    row.guarded_by_default = any(guard.by_default for guard in guards)
    return row


def _change(plan: Plan, values: Values, scale: Scale, widened: bool) -> tuple[float, tuple[float, float] | None]:
    """The candidate's change from the baseline (more is positive), and its interval if there are enough pairs."""
    result = sampling.compare(plan, values, "maximize", scale, concurrent=widened)
    if result.estimate is None:
        medians = [_median(values, 0)], [_median(values, 1)]
        result = decision.compare_medians(*medians, direction="maximize", scale=scale, gate=0)
    return result.estimate or 0.0, result.interval


def _median(values: Values, side: int) -> float:
    return statistics.median(both[side] for both in values)


def _state(guard: Guard, row: MetricRow, values: Values) -> GuardState:
    """Whether a guard is held, broken or unsure. Figures are compared in the metric's own unit."""
    assert row.baseline is not None
    assert row.change is not None
    level, way = abs(row.baseline), 1 if guard.upper else -1
    limit = guard.limit * level / 100 if guard.percent else guard.limit
    ends = row.interval or [level * end / 100 for end in row.interval_pct or ()]
    if not ends:  # too few pairs for an interval: the medians decide, but a default guard needs every pair
        ends = [level * (ours / theirs - 1) for theirs, ours in values] if guard.by_default else [row.change]

    def exceeds(change: float) -> bool:
        return way * (change - limit) > ROUNDING * max(level, abs(limit))

    if all(map(exceeds, ends)):
        return "broken"
    if guard.by_default:
        return "unsure" if exceeds(row.change) else "held"
    # An interval describes the typical pair. The mean also feels a rare collapse; for a time that would be a stall.
    mean = statistics.fmean(candidate - baseline for baseline, candidate in values)
    rare_collapse = (row.role == "result" or row.unit == "bytes") and exceeds(mean)
    return "unsure" if rare_collapse or any(map(exceeds, ends)) else "held"
