import itertools
from typing import Annotated

from django.utils import timezone
from django.utils.text import Truncator
from pydantic import Field

from apps.accounts.users import Caller
from apps.agents import awaiting
from apps.agents.access import current_task, owner_of
from apps.agents.arguments import DeferArguments, Deferral, Ids
from apps.agents.documents import Deferred
from apps.documents import Document, Line
from apps.experiments import access, consult, status, stop, submit
from apps.experiments.arguments import (
    MOST_IN_BATCH,
    AbandonArguments,
    BatchArguments,
    CommandArguments,
    GuideArguments,
    RegisterArguments,
    SubmitArguments,
)
from apps.experiments.documents import Batch, Guide, Report
from apps.experiments.models import Experiment
from apps.mcp import markers
from apps.mcp.server import experiment_tools as tools
from apps.mcp.tasks import UnderTask

MOST_METRICS = 25
MOST_GROUPS = 10  # of an array's elements


class Submit(SubmitArguments, UnderTask):
    pass


class Register(RegisterArguments, UnderTask):
    pass


class Several(BatchArguments, UnderTask):
    pass


class SeveralDescribed(UnderTask):
    experiments: Annotated[list[SubmitArguments], Field(min_length=1, max_length=MOST_IN_BATCH)]


class Which(UnderTask):
    experiment_id: Line

    def find(self, caller: Caller) -> Experiment:
        return access.own_experiment(caller, self.experiment_id, self.task_id)


class Abandon(AbandonArguments, Which):
    pass


class Defer(Deferral, UnderTask):
    experiment_ids: Ids


class Command(CommandArguments, UnderTask):
    pass


def _report(caller: Caller, experiment: Experiment) -> Report:
    report = status.report(experiment, markers.for_this_call(caller))
    if len(report.experiment.metrics) > MOST_METRICS:
        report.experiment.metrics = dict(itertools.islice(report.experiment.metrics.items(), MOST_METRICS))
        report.message += f" Only {MOST_METRICS} metrics are shown; its completion file has all."
    report.experiment.elements = report.experiment.elements[:MOST_GROUPS]
    for group in report.experiment.elements:
        group.indices = Truncator(group.indices).chars(200)
    return report


@tools.offer()
def sii_submit_experiment(caller: Caller, arguments: Submit) -> Report:
    """Start one experiment, which the server then watches. It returns at once; defer to sleep until it ends."""
    return _report(caller, submit.submit(caller, arguments.task(caller), arguments.only(SubmitArguments)))


@tools.offer()
def sii_register_experiment(caller: Caller, arguments: Register) -> Report:
    """Watch a resource that exists already. Creates and starts nothing."""
    return _report(caller, submit.register(caller, arguments.task(caller), arguments.only(RegisterArguments)))


@tools.offer(schema=SeveralDescribed)
def sii_submit_batch(caller: Caller, arguments: dict[str, object]) -> Batch:
    """Up to 100 submissions, each with its own request_id and its own outcome."""
    several = Several.parse(arguments)
    return status.batch(submit.submit_batch(caller, several.task(caller), several))


@tools.offer(read_only=True)
def sii_get_experiment(caller: Caller, arguments: Which) -> Report:
    """The stored state of one of your Task's experiments. It does not wait, so do not call it in a loop."""
    return _report(caller, arguments.find(caller))


@tools.offer()
def sii_defer_task(caller: Caller, arguments: Defer) -> Deferred:
    """Save your context and sleep, at no cost, until there is news of these experiments. End your turn after this."""
    task = owner_of(caller, arguments.experiment_ids[0], arguments.task_id)
    return awaiting.defer(caller, task, DeferArguments(ids=arguments.experiment_ids, **dict(arguments.only(Deferral))))


@tools.offer()
def sii_command(caller: Caller, arguments: Command) -> Document:
    """One short command of the platform's, such as ["help"]. One that would create something is submitted."""
    asked_at = timezone.now()
    outcome = consult.command(caller, arguments.task(caller), arguments)
    if not isinstance(outcome, Experiment):
        return outcome
    report = _report(caller, outcome)
    if outcome.created_at < asked_at:
        repeat = "You sent this command before, so nothing new was started. To run it again, send a new request_id."
        report.message = f"{repeat} {report.message}"
    return report


@tools.offer(read_only=True)
def sii_read_knowledge(caller: Caller, arguments: GuideArguments) -> Guide:
    """List the platform's guides, or read one. Start with SKILL.md."""
    return consult.guide(caller, current_task(caller), arguments)


@tools.offer()
def sii_cancel_experiment(caller: Caller, arguments: Which) -> Report:
    """Stop exactly this experiment's resource. Its status follows when the platform confirms."""
    stop.cancel(caller, experiment := arguments.find(caller))
    return _report(caller, experiment)


@tools.offer()
def sii_abandon_experiment(caller: Caller, arguments: Abandon) -> Report:
    """Ask to give up on an experiment whose fate cannot be learned. It blocks your Task until a person agrees."""
    stop.ask_to_abandon(caller, experiment := arguments.find(caller), arguments)
    return _report(caller, experiment)
