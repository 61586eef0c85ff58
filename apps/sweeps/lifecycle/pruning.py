"""Read running trials' stored curves, and ask the sweep's pruner which of them to stop."""

from collections.abc import Iterator, Sequence

from django.db.models import Max

from apps.experiments.curves import digest
from apps.experiments.models import Chunk, Series
from apps.experiments.rules.outcome import Status
from apps.ledger.leases import Lease
from apps.sweeps.lifecycle import trials
from apps.sweeps.models import Sweep, Trial
from apps.sweeps.rules import checkpoints, space

WARMUP_SHARE = 10  # by default, the warm-up is one part in this many of a whole trial


def judge(sweep: Sweep, running: Sequence[Trial], lease: Lease) -> None:
    """Set `pruned_step` of the trials to stop. Those that have just ended are judged too, to be compared with."""
    resources = {trial.experiment.resource_id: trial for trial in running if trial.experiment}
    curves = {
        resources[series.resource_id]: series
        for series in Series.objects.filter(resource__in=resources, name=sweep.metric)
    }
    for trial, series in curves.items():
        _read_more(trial, series, lease)
    whole = [series.last_step for trial, series in curves.items() if _status(trial) == Status.SUCCEEDED]
    if sweep.warmup_steps is None and whole:
        sweep.warmup_steps = max(1, max(whole) // WARMUP_SHARE)
        lease.update(warmup_steps=sweep.warmup_steps)
    unjudged = [trial for trial in curves if trial.judged < len(trial.checkpoints) and trial.pruned_step is None]
    if sweep.warmup_steps is None or not unjudged:
        return
    from apps.sweeps.rules.study import Study

    study = Study(space.parse(sweep.space), sweep.goal, list(sweep.trials.all()))
    last_step = sweep.trials.filter(status=Trial.Status.SUCCEEDED).aggregate(last=Max("step"))["last"]
    for trial in unjudged:
        step = study.judge(sweep.pruner, sweep.warmup_steps, trial, trial.judged)
        # At the step where the others ended, stopping it would save nothing and might lose its output.
        if _status(trial) == Status.RUNNING and curves[trial].last_step not in (last_step, *whole):
            trial.pruned_step = step
        trial.judged = len(trial.checkpoints)
        trials.save(trial, lease)


def _status(trial: Trial) -> str | None:
    return trial.experiment.status if trial.experiment else None


def _read_more(trial: Trial, series: Series, lease: Lease) -> None:
    if series.count > trial.points_read:
        last = trial.checkpoints[-1][0] if trial.checkpoints else -1
        trial.checkpoints += checkpoints.after(last, _points(series, trial.points_read // Chunk.POINTS))
        trial.points_read = series.count
        trials.save(trial, lease)


def _points(series: Series, first_chunk: int) -> Iterator[tuple[int, float]]:
    for chunk in series.chunks.filter(index__gte=first_chunk).order_by("index").iterator(64):
        yield from digest.points_in(chunk)
