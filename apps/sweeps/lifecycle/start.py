"""Store a new sweep. A worker then starts its trials."""

import re
import secrets
import shlex

from django.utils import timezone
from django.utils.text import slugify

from apps.accounts import masking, vault
from apps.accounts.users import Caller
from apps.agents.lifecycle import state
from apps.agents.models import Task
from apps.agents.rules.conditions import usual_goal
from apps.agents.waking import awaiting
from apps.errors import Conflict, Invalid
from apps.experiments.accounting import policy
from apps.experiments.lifecycle import by_hand, submit
from apps.experiments.models import Resource
from apps.experiments.platforms import registry
from apps.experiments.rules.outcome import SERVICES
from apps.experiments.rules.parameters import as_text
from apps.ledger import events, requests
from apps.sweeps.arguments import SweepArguments, SweepByHand
from apps.sweeps.lifecycle import trials
from apps.sweeps.lifecycle.reconciler import RECONCILER
from apps.sweeps.models import Sweep, Trial
from apps.sweeps.rules.space import Choices

PREFIX_CHARACTERS = 40


def start_by_hand(caller: Caller, arguments: SweepByHand) -> Sweep:
    return start(caller, by_hand.task_for(caller, arguments), arguments.only(SweepArguments))


def start(caller: Caller, task: Task, arguments: SweepArguments) -> Sweep:
    """Store the sweep, or return the one that this request id made before."""
    same = arguments.model_dump(exclude={"check_interval_minutes"}, exclude_defaults=True)
    request = (f"{task.id}:sweeps", arguments.request_id, same)
    if (receipt := requests.replay(*request)) is None:
        sweep = _draft(caller, task, arguments)
        _check_a_trial(caller, sweep, arguments)
        receipt = requests.once(*request, lambda: _store(caller, sweep, arguments))
    elif arguments.check_interval_minutes:
        awaiting.set_interval(task, receipt["sweep"], arguments.check_interval_minutes)
    return Sweep.objects.get(pk=receipt["sweep"])


def _draft(caller: Caller, task: Task, arguments: SweepArguments) -> Sweep:
    copied = {"space", "metric", "pruner", "warmup_steps", "parallel", "max_failures"}
    sweep = Sweep(
        task=task,
        project_id=task.project_id,
        session_id=task.session_id,
        command=masking.for_project(task.project_id).text(shlex.join(arguments.args)),
        # The Project's default platform may change while the sweep runs.
        sealed_template=vault.seal({"platform": policy.of(task.project_id).default_platform} | arguments.template),
        goal=arguments.goal or usual_goal(arguments.metric) or "",
        sampler=arguments.chosen_sampler,
        seed=secrets.randbelow(10**6) if arguments.seed is None else arguments.seed,
        trial_count=arguments.trial_count,
        created_by=caller.user,
        at_console=caller.at_console,
        token_id=caller.token_id,
        turn_id=caller.turn_id,
        due_at=timezone.now(),
        **arguments.model_dump(include=copied),
    )
    sweep.group = arguments.group or arguments.name or f"sweep-{sweep.id[-6:]}"
    sweep.prefix = slugify(arguments.name or sweep.group)[:PREFIX_CHARACTERS] or "trial"
    return sweep


def _check_a_trial(caller: Caller, sweep: Sweep, arguments: SweepArguments) -> None:
    """Refuse now what would refuse every trial. The longest values are tried, since arguments have limits of size."""
    params = {
        name: max(one.values, key=lambda value: len(as_text(value))) if isinstance(one, Choices) else one.high
        for name, one in arguments.dimensions.items()
    }
    identity = submit.check(caller, sweep.task, trials.arguments_of(Trial(sweep=sweep, number=1, params=params)))
    if identity.kind in SERVICES:
        raise Invalid("not_a_job", f"A {identity.kind} does not end by itself, so it cannot be a trial.")
    platform = sweep.template["platform"]
    if not registry.get(platform).follow_seconds:
        if sweep.pruner != "none":
            raise Invalid("no_curves", f"Jobs on the {platform} platform have no curves, so they cannot be pruned.")
        if not arguments.completion_file:
            message = f"Jobs on the {platform} platform have no curves, so each needs a completion file for its metric."
            raise Invalid("no_curves", message)


def _store(caller: Caller, sweep: Sweep, arguments: SweepArguments) -> requests.Receipt:
    task, others = sweep.task, Sweep.objects.filter(project=sweep.project_id)
    with state.changing(task):
        if others.filter(group=sweep.group).exists():
            raise Conflict("group_taken", f"This Project has a sweep named {sweep.group!r}. Choose another group.")
        alike = Resource.objects.filter(project=sweep.project_id, name__regex=f"^{re.escape(sweep.prefix)}-[0-9]+$")
        if others.filter(prefix=sweep.prefix).exists() or alike.exists():
            sweep.prefix += f"-{sweep.id[-6:]}"
        sweep.save(force_insert=True)
        events.append(sweep.project_id, sweep.id, "sweep.started", caller, group=sweep.group)
        shown = {"title": f"Sweep {sweep.group}", "link": sweep.get_absolute_url(), "status": sweep.status}
        minutes = arguments.check_interval_minutes or 0
        awaiting.register(task, sweep.id, required=not task.standing, minutes=minutes, **shown)
        RECONCILER.wake(sweep.id)
    return {"sweep": sweep.id}
