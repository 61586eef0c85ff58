"""How a sweep stands, from stored state alone: for people, and as a short table for an agent."""

import json
from collections import Counter
from typing import Any

from django.conf import settings
from django.db.models import F

from apps.experiments.accounting.groups import Group
from apps.experiments.models import Series
from apps.experiments.rules.outcome import Status
from apps.sweeps.models import Sweep, Trial
from apps.sweeps.schemas import SweepRecord, SweepReport, TrialRecord

TABLE_BYTES = 5000
MAX_PROBLEMS = 3
RANKS: dict[str, int] = {
    Trial.Status.SUCCEEDED: 0,
    Trial.Status.PRUNED: 2,
    Trial.Status.FAILED: 3,
    Trial.Status.CANCELLED: 4,
}


def report(sweep: Sweep) -> SweepReport:
    trials = _ranked(sweep)
    return SweepReport.from_row(
        sweep,
        reason=sweep.reason or None,
        trouble=sweep.trouble or None,
        counts=Counter(trial.status for trial in trials),
        best=next((trial for trial in trials if trial.status == Trial.Status.SUCCEEDED), None),
        url=f"{settings.PUBLIC_URL}{sweep.get_absolute_url()}",
        trials=trials,
    )


def record(sweep: Sweep) -> SweepRecord:
    return SweepRecord.from_row(report(sweep))


def facts(sweep: Sweep) -> dict[str, Any]:
    """What an agent is told. The table has as many trials as fit in a short reply, from the best."""
    whole, rows, room = report(sweep), list[list[Any]](), TABLE_BYTES
    for trial in whole.trials:
        value = None if trial.value is None else float(f"{trial.value:.6g}")
        row = [trial.name, trial.experiment_id, trial.status, value, trial.step, *map(trial.params.get, sweep.space)]
        if (room := room - len(json.dumps(row))) < 0:
            break
        rows.append(row)
    problems = Counter(trial.problem for trial in whole.trials if trial.status == Trial.Status.FAILED)
    left_out = len(whole.trials) - len(rows)
    known = {
        "title": f"Sweep {sweep.group}",
        "status": sweep.status,
        "problem": sweep.reason or sweep.trouble,
        "group": sweep.group,
        "goal": f"{sweep.goal} {sweep.metric}",
        "trial_count": sweep.trial_count,
        "counts": whole.counts,
        "best": whole.best and whole.best.model_dump(include={"name", "experiment_id", "value", "params"}),
        "columns": rows and ["name", "experiment_id", "status", sweep.metric, "step", *sweep.space],
        "rows": rows,
        "more": left_out and f"{left_out} more did not fit. sii_search_experiments finds trials by their group.",
        "failures": [f"{count} × {str(problem)[:300]}" for problem, count in problems.most_common(MAX_PROBLEMS)],
    }
    return {name: value for name, value in known.items() if value}


def show_as_trials(group: Group, project_id: str, name: str) -> None:
    """Give a group's rows, which are never saved, their trials' statuses: pruned, or failed with exit code 0."""
    trials = Trial.objects.filter(sweep__project=project_id, sweep__group=name)
    differing = trials.filter(status__in=[Trial.Status.PRUNED, Trial.Status.FAILED])
    statuses = dict(differing.values_list("experiment", "status"))
    for row in group.rows:
        if row.status in (Status.CANCELLED, Status.SUCCEEDED, Status.FAILED):
            row.status = statuses.get(row.id, row.status)


def _ranked(sweep: Sweep) -> list[TrialRecord]:
    """Those that have succeeded, from the best. Then the live, the pruned, the failed and the cancelled."""
    rows = sweep.trials.defer("checkpoints", "rungs")
    trials = list(rows.annotate(live_status=F("experiment__status"), resource=F("experiment__resource")))
    live = [trial for trial in trials if trial.status == Trial.Status.RUNNING]
    curves = Series.objects.filter(resource__in=[trial.resource for trial in live], name=sweep.metric)
    latest = {series.resource_id: series for series in curves}
    for trial in live:
        if series := latest.get(trial.resource):
            trial.value, trial.step = series.last if abs(series.last) < 1e300 else None, series.last_step
        trial.status = trial.live_status if trial.live_status in ("queued", "unknown") else trial.status
    sign = 1 if sweep.goal == "min" else -1
    trials.sort(key=lambda trial: (RANKS.get(trial.status, 1), trial.value is None, sign * (trial.value or 0)))
    return [TrialRecord.from_row(trial, name=str(trial), problem=trial.problem or None) for trial in trials]
