"""A trial's experiment: submit it, stop it, and take its result. Call these with the sweep's lease held."""

import contextlib
import math

from django.db import transaction

from apps.accounts.users import Caller
from apps.errors import Conflict, Invalid
from apps.experiments.accounting import failures
from apps.experiments.arguments import SubmitArguments
from apps.experiments.lifecycle import stop, submit
from apps.experiments.models import Experiment, Series
from apps.experiments.rules import parameters
from apps.experiments.rules.outcome import Status
from apps.experiments.rules.points import SYSTEM, spelt
from apps.ledger import events
from apps.ledger.leases import Lease
from apps.sweeps.lifecycle import credentials
from apps.sweeps.models import Trial
from apps.sweeps.rules import placeholders

MAX_NAMED_METRICS = 15


def arguments_of(trial: Trial) -> SubmitArguments:
    template = trial.sweep.template
    params = template.pop("params", {}) | trial.params
    given = placeholders.with_trial(template, str(trial))
    if "environment" in given:  # the only text option in which an experiment fills in no parameters
        given["environment"] = parameters.fill(given["environment"], params)
    own = {"request_id": trial.request_id, "name": str(trial), "group": trial.sweep.group, "required_for_task": False}
    return SubmitArguments.parse(given | own | {"params": params})


def send(caller: Caller, trial: Trial, lease: Lease) -> None:
    """Submit a stored trial. A refusal of its own values fails only this trial, and any other is raised."""
    sent = trial.sweep.trials.exclude(experiment=None).select_related("experiment").order_by("number").first()
    first = sent.experiment if sent else None
    try:
        trial.experiment = submit.submit(caller, trial.sweep.task, arguments_of(trial), like=first)
    except (Invalid, Conflict) as refusal:
        if refusal.code not in ("invalid_arguments", "name_taken"):
            raise
        trial.status, trial.problem = Trial.Status.FAILED, refusal.message
    save(trial, lease)


def recover(trial: Trial, lease: Lease) -> None:
    """Find the experiment of a trial whose worker died just after it had submitted it."""
    if found := Experiment.objects.filter(run_id=trial.request_id, task=trial.sweep.task_id).first():
        trial.experiment = found
        save(trial, lease)


def cancel(trial: Trial) -> None:
    if trial.experiment and not trial.experiment.resource.cancel_asked_at:
        with contextlib.suppress(Conflict):  # it has just ended
            stop.cancel(credentials.canceller(trial.sweep), trial.experiment)


def settle(trial: Trial, experiment: Experiment, lease: Lease) -> None:
    """Take the result of an experiment that has ended. One that finished before it could be pruned has succeeded."""
    metric = trial.sweep.metric
    series = Series.objects.filter(resource=experiment.resource_id, name=metric).first()
    value = experiment.metrics.get(metric, series.last if series else None)
    trial.value = float(value) if value is not None and math.isfinite(value) else None
    trial.step = series.last_step if series else None
    if experiment.status == Status.SUCCEEDED:
        trial.status = Trial.Status.FAILED if trial.value is None else Trial.Status.SUCCEEDED
        trial.problem = _why_no_value(metric, experiment, series) if trial.value is None else ""
    elif trial.pruned_step is not None:
        trial.status = Trial.Status.PRUNED
        trial.problem = f"Pruned: its {metric} was behind the other trials' at step {trial.pruned_step:,}."
    elif experiment.status == Status.CANCELLED:
        trial.status = Trial.Status.CANCELLED
    else:
        trial.status, trial.problem = Trial.Status.FAILED, failures.reasons([experiment])[experiment.id]
    with transaction.atomic():
        save(trial, lease)
        if trial.status == Trial.Status.PRUNED:  # so that its own page and a search say why it was cancelled
            Experiment.objects.filter(pk=experiment.pk).update(problem=trial.problem)
            events.append(trial.sweep.project_id, experiment.id, "experiment.pruned", step=trial.pruned_step)


@transaction.atomic
def save(trial: Trial, lease: Lease) -> None:
    lease.update()
    trial.save()
    if trial.status != Trial.Status.RUNNING:
        events.announce(trial.sweep.project_id, trial.sweep_id, "sweep.progress")


def _why_no_value(metric: str, experiment: Experiment, series: Series | None) -> str:
    if series or metric in experiment.metrics:
        word = spelt(series.last) if series and not math.isfinite(series.last) else "not finite"
        return f"Its last value of {metric} was {word}."
    curves = experiment.resource.series.exclude(name__startswith=SYSTEM).values_list("name", flat=True)
    if names := list(dict.fromkeys([*experiment.metrics, *curves]))[:MAX_NAMED_METRICS]:
        return f"It reported no {metric}. Its metrics are: {', '.join(names)}."
    feed = getattr(experiment.resource, "feed", None)
    advice = "Append JSON lines to the file in $SCIENCEDISCOVERY_METRICS, or use TensorBoard or a completion file."
    return " ".join(["It reported no metrics.", *((feed and feed.problems) or [advice])])
