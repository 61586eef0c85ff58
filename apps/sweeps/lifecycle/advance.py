"""One look at a sweep: take results, prune, start trials, and end it. It is safe to repeat after a crash."""

import logging
import time
from collections.abc import Iterator
from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from apps.agents.models import Awaited
from apps.errors import Refusal, Unavailable
from apps.experiments.lifecycle import watch
from apps.ledger.leases import Lease
from apps.runners.running import supervisor
from apps.runners.running.reconciler import PASSING
from apps.sweeps.lifecycle import credentials, pruning, stop, trials
from apps.sweeps.lifecycle.reconciler import RECONCILER, note_endings
from apps.sweeps.models import Sweep, Trial
from apps.sweeps.rules import space

SOON = timedelta(seconds=1)
SENDING_SECONDS = 5  # of one look, so that a wide sweep does not keep a worker to itself
RETRY_PAUSE = timedelta(seconds=15)  # while its machine or platform is away

logger = logging.getLogger(__name__)


def advance(sweep_id: str) -> None:
    RECONCILER.advance(sweep_id, _guarded_look)


def stand_in() -> None:
    """Advance every sweep from this process, if no server is running."""
    if RECONCILER.live.exists() and not supervisor.is_running():
        note_endings()
        for sweep_id in RECONCILER.live.filter(due_at__lte=timezone.now()).values_list("pk", flat=True):
            advance(sweep_id)
        watch.stand_in()  # which sends the cancels


def _guarded_look(sweep_id: str, lease: Lease) -> None:
    sweep = Sweep.objects.select_related("task").get(pk=sweep_id)
    try:
        _look(sweep, lease)
    except PASSING:
        raise
    except Exception as error:  # else it would be tried for ever, and its Task would never be told
        logger.exception("The sweep %s could not be advanced", sweep_id)
        stop.start_no_more(sweep, Sweep.Status.STOPPED, f"The server failed ({type(error).__name__}). See its log.")


def _look(sweep: Sweep, lease: Lease) -> None:
    _take_results(sweep, lease)
    trouble = ""
    try:
        if not sweep.ending:
            _start_trials(sweep, lease)
    except Unavailable as refusal:
        trouble = f"No trial can start just now. {refusal.message}"
        lease.update(due_at=timezone.now() + RETRY_PAUSE)
    except Refusal as refusal:
        stop.start_no_more(sweep, Sweep.Status.STOPPED, f"No more trials could start. {refusal.message}")
    sweep.refresh_from_db(fields=["ending", "reason"])
    if sweep.ending:
        _drop_unsent(sweep, lease)
    running = list(_running(sweep))
    is_last = bool(sweep.ending) or _is_failing(sweep) or sweep.trials.count() >= sweep.trial_count
    if is_last and not running:
        stop.end(sweep, lease)
        return
    for trial in running:
        if trial.pruned_step is not None or sweep.ending == Sweep.Status.CANCELLED:
            trials.cancel(trial)
    needs_person = is_last and all(map(_is_lost, running))
    stop.note_trouble(sweep, trouble or _trouble_of(running), lease, needs_person=needs_person)
    if sweep.pruner != "none" and not (trouble or needs_person):
        lease.update(due_at=timezone.now() + SOON)


def _take_results(sweep: Sweep, lease: Lease) -> None:
    for trial in _running(sweep).filter(experiment=None):
        trials.recover(trial, lease)
    running = list(_running(sweep))
    if sweep.pruner != "none" and not sweep.ending:
        pruning.judge(sweep, running, lease)
    for trial in running:
        if trial.experiment and trial.experiment.has_ended:
            trials.settle(trial, trial.experiment, lease)


def _start_trials(sweep: Sweep, lease: Lease) -> None:
    deadline = time.monotonic() + SENDING_SECONDS
    for trial in _to_send(sweep, lease):
        trials.send(credentials.submitter(sweep), trial, lease)
        if time.monotonic() > deadline or trial.status != Trial.Status.RUNNING:
            lease.update(due_at=timezone.now() + SOON)
            return


def _to_send(sweep: Sweep, lease: Lease) -> Iterator[Trial]:
    """The stored trials that have no experiment, and then new ones, each stored just before it is sent."""
    running, count = list(_running(sweep)), sweep.trials.count()
    yield from (trial for trial in running if not trial.experiment)
    room = min(sweep.parallel - sum(not _is_lost(trial) for trial in running), sweep.trial_count - count)
    if room <= 0 or _is_failing(sweep):
        return
    from apps.sweeps.rules.study import Study

    study = Study(space.parse(sweep.space), sweep.goal, list(sweep.trials.all()))
    for number in range(count + 1, count + room + 1):
        if Sweep.objects.filter(pk=sweep.pk, ending="").exists():
            trial = Trial(sweep=sweep, number=number, params=study.suggest(sweep.sampler, sweep.seed))
            trials.save(trial, lease)
            yield trial


def _drop_unsent(sweep: Sweep, lease: Lease) -> None:
    for trial in _running(sweep).filter(experiment=None):
        trials.recover(trial, lease)
        if not trial.experiment:
            trial.status, trial.problem = Trial.Status.CANCELLED, "It was never submitted."
            trials.save(trial, lease)


def _is_failing(sweep: Sweep) -> bool:
    """While this holds, no trial starts. Failures come first, so one that is still running can yet prove it wrong."""
    failed = sweep.trials.filter(status=Trial.Status.FAILED).count()
    with_result = sweep.trials.filter(status__in=[Trial.Status.SUCCEEDED, Trial.Status.PRUNED])
    return failed >= sweep.max_failures and not with_result.exists()


def _is_lost(trial: Trial) -> bool:
    """Nothing more can be learned of it. It takes no place, but the sweep cannot end until a person gives it up."""
    return bool(trial.experiment and not trial.experiment.has_ended and trial.experiment.resource.due_at is None)


def _trouble_of(running: list[Trial]) -> str:
    if lost := next(filter(_is_lost, running), None):
        return f"The trial {lost} ({lost.experiment_id}) is lost. The sweep cannot end until a person abandons it."
    rows = Awaited.objects.filter(target_id__in=[trial.experiment_id for trial in running], finished_at=None)
    trouble = rows.exclude(trouble="").order_by("id").values_list("trouble", flat=True).first()
    return f"A trial cannot be followed. {trouble}" if trouble else ""


def _running(sweep: Sweep) -> QuerySet[Trial]:
    rows = sweep.trials.filter(status=Trial.Status.RUNNING).select_related("experiment__resource")
    return rows.defer("experiment__resource__args")
