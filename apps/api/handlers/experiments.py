import itertools

from django.utils import timezone
from django.utils.text import Truncator

from apps.accounts import masking
from apps.agents.access import current_task, owner_of, task_in_scope
from apps.agents.arguments import DeferArguments, Deferral
from apps.agents.models import Task
from apps.agents.schemas import Deferred
from apps.agents.waking import awaiting
from apps.api.calls import Call, Page
from apps.api.files import File
from apps.api.handlers.markers import markers_for
from apps.api.operations import experiments as ops
from apps.errors import Forbidden
from apps.experiments import access, commands, schemas, search
from apps.experiments.accounting import policy, usage
from apps.experiments.curves import digest, series
from apps.experiments.lifecycle import by_hand, settle, status, stop, submit
from apps.experiments.logs import reading
from apps.experiments.models import Experiment
from apps.experiments.rules.query import Query
from apps.experiments.setup import consult
from apps.ledger.events import EventRecord
from apps.ledger.models import Event
from apps.projects.models import Project, Session
from apps.runners.models import Execution
from apps.schemas import Arguments, Document
from apps.sweeps.lifecycle.status import show_as_trials

# What an agent is given at most.
MAX_METRICS = 25
MAX_CURVES = 10
DEFAULT_POINTS, MAX_POINTS = 150, 400  # of all curves together
MAX_GROUPS = 10  # of an array's elements
OUTPUT_CHARACTERS = 4000
LOG_CHARACTERS = 8000


class CommandForAgent(schemas.CommandRecord):
    message: str = ""


def list_experiments(call: Call[ops.ListExperiments]) -> Page[schemas.ExperimentRecord] | Page[schemas.FoundRun]:
    given = call.arguments
    query = Query.parse(given.where or "", given.sort or "")
    rows = search.run(access.find_results(call.caller, **given.model_dump(include=set(access.FILTERS))), query)
    if call.tool:
        return Page(rows, lambda row: schemas.FoundRun.of(row, query.keys))
    return Page(rows, schemas.ExperimentRecord.of)


def submit_experiment(call: Call[ops.SubmitExperiment]) -> schemas.Report:
    return report_for(call, by_hand.submit_by_hand(call.caller, call.arguments))


def register_own_experiment(call: Call[ops.RegisterOwnExperiment]) -> schemas.Report:
    return report_for(call, by_hand.register_by_hand(call.caller, call.arguments))


def submit_under_task(call: Call[ops.SubmitUnderTask], task: Task) -> schemas.Report:
    return report_for(call, submit.submit(call.caller, task, call.arguments))


def register_experiment(call: Call[ops.RegisterExperiment], task: Task) -> schemas.Report:
    return report_for(call, submit.register(call.caller, task, call.arguments))


def submit_batch(call: Call[ops.SubmitBatch], task: Task) -> schemas.Batch:
    return status.batch(submit.submit_batch(call.caller, task, call.arguments, call.spell))


def get_experiment(call: Call[ops.GetExperiment], experiment: Experiment) -> schemas.Report:
    report = report_for(call, experiment)
    if experiment.has_ended:
        report.digest = digest.of(experiment.id)
    else:
        progress = settle.progress(experiment.id)
        report.digest, report.log_tail = progress.get("digest", []), progress.get("log_tail")
    return report


def get_experiment_log(call: Call[ops.GetExperimentLog], experiment: Experiment) -> schemas.Log:
    return schemas.Log(text=settle.log_tail(experiment.resource, settle.LONG_TAIL))


def read_experiment_log(call: Call[ops.ReadExperimentLog], experiment: Experiment) -> reading.LogLines:
    return reading.read(experiment, call.arguments, LOG_CHARACTERS if call.tool else 2**20, call.wait_seconds)


def download_experiment_log(call: Call[ops.DownloadExperimentLog], experiment: Experiment) -> File:
    log = reading.StoredLog(experiment)
    return File(f"{experiment.id}.log", log.size, (content for _, content in log.pieces()))


def get_experiment_metrics(call: Call[ops.GetExperimentMetrics], experiment: Experiment) -> series.Curves:
    wanted = call.arguments
    if not call.tool:
        return series.of_experiment(experiment, wanted)
    curves = 1 if wanted.name else max(1, min(experiment.resource.series.count(), MAX_CURVES))
    points = min(wanted.max_points or DEFAULT_POINTS // curves, MAX_POINTS // curves)
    return series.of_experiment(experiment, wanted.model_copy(update={"max_points": points}), MAX_CURVES)


def get_group_curves(call: Call[ops.GetGroupCurves], project: Project) -> series.GroupCurves:
    runs = access.get_group(call.caller, project, call.arguments.group).rows[-1000:]
    return series.of_runs(runs, call.arguments)


def list_experiment_events(call: Call[ops.ListExperimentEvents], experiment: Experiment) -> Page[EventRecord]:
    return Page(Event.objects.filter(subject=experiment.id).order_by("id"), EventRecord.from_row)


def cancel_experiment(call: Call[ops.CancelExperiment], experiment: Experiment) -> schemas.Report:
    stop.cancel(call.caller, experiment)
    return report_for(call, experiment)


def abandon_experiment(call: Call[ops.AbandonExperiment], experiment: Experiment) -> schemas.Report:
    stop.abandon(call.caller, experiment)
    return report_for(call, experiment)


def keep_waiting(call: Call[ops.KeepWaiting], experiment: Experiment) -> schemas.Report:
    stop.keep_waiting(call.caller, experiment)
    return report_for(call, experiment)


def ask_to_abandon(call: Call[ops.AskToAbandon], experiment: Experiment) -> schemas.Report:
    stop.ask_to_abandon(call.caller, experiment, call.arguments)
    return report_for(call, experiment)


def defer_on_experiments(call: Call[ops.DeferOnExperiments]) -> Deferred:
    ids = call.arguments.experiment_ids
    deferral = DeferArguments(ids=ids, **dict(call.arguments.only(Deferral)))
    return awaiting.defer(call.caller, owner_of(call.caller, ids[0], call.task_id), deferral)


def run_platform_command(call: Call[ops.RunPlatformCommand], task: Task) -> Document:
    asked_at = timezone.now()
    outcome = consult.command(call.caller, task, call.arguments)
    if not isinstance(outcome, Experiment):
        return outcome
    report = report_for(call, outcome)
    if outcome.created_at < asked_at:
        repeat = "You sent this command before, so nothing new was started. To run it again, send a new request_id."
        report.message = f"{repeat} {report.message}"
    return report


def read_platform_guide(call: Call[ops.ReadPlatformGuide]) -> schemas.Guide:
    return consult.guide(call.caller, current_task(call.caller), call.arguments)


def export_experiments(call: Call[ops.ExportExperiments], project: Project) -> File:
    group = access.get_group(call.caller, project, call.arguments.group)
    show_as_trials(group, project.id, call.arguments.group)
    return File.of("experiments.csv", group.csv().encode())


def list_usage(call: Call[ops.ListUsage], project: Project) -> Page[schemas.UsageRecord]:
    return Page(usage.records(project.id).select_related("account"), schemas.UsageRecord.of)


def summarise_usage(call: Call[ops.SummariseUsage], project: Project) -> usage.Summary:
    return usage.Summary.of(project.id, call.arguments.days)


def export_usage(call: Call[ops.ExportUsage], project: Project) -> File:
    return File.of("usage.csv", usage.csv(project.id, call.arguments.days).encode())


def get_experiment_policy(call: Call[ops.GetExperimentPolicy], project: Project) -> schemas.PolicyRecord:
    return policy.describe(project)


def update_experiment_policy(call: Call[ops.UpdateExperimentPolicy], project: Project) -> schemas.PolicyRecord:
    policy.change(call.caller, project, call.arguments)
    return policy.describe(project)


def run_command(call: Call[ops.RunCommand], session: Session) -> schemas.CommandRecord:
    caller = call.caller
    if caller.experiments_barred and not caller.experiment_mcp:
        message = "A command runs as an experiment does, so it needs an agent token made with --experiment-mcp."
        raise Forbidden("experiments_not_allowed", message)
    if caller.bounds and call.arguments.gpus and not caller.experiment_mcp:  # it has a shell anyway, but with no GPUs
        raise Forbidden("experiments_not_allowed", "A command with GPUs needs experimentMcp on the agent's profile.")
    return _command(call, commands.run(caller, session, call.arguments, task_in_scope(caller, call.task_id)))


def list_commands(call: Call[ops.ListCommands], session: Session) -> Page[schemas.CommandRecord]:
    rows, mask = commands.in_session(call.caller, session), masking.for_project(session.project_id)
    return Page(rows.prefetch_related("steps"), lambda row: schemas.CommandRecord.of(row, mask=mask))


def get_command(call: Call[ops.GetCommand], command: Execution) -> schemas.CommandRecord:
    return _command(call, commands.wait_briefly(command, call.wait_seconds), call.arguments.characters)


def cancel_command(call: Call[ops.CancelCommand], command: Execution) -> schemas.CommandRecord:
    return _command(call, commands.cancel(call.caller, command.id))


def report_for(call: Call[Arguments], experiment: Experiment) -> schemas.Report:
    report = status.report(experiment, markers_for(call))
    if not call.tool:
        return report
    if len(report.experiment.metrics) > MAX_METRICS:
        report.experiment.metrics = dict(itertools.islice(report.experiment.metrics.items(), MAX_METRICS))
        report.message += f" Only {MAX_METRICS} metrics are shown; its completion file or its curves have all."
    report.experiment.elements = report.experiment.elements[:MAX_GROUPS]
    for group in report.experiment.elements:
        group.indices = Truncator(group.indices).chars(200)
    return report


def _command(call: Call[Arguments], command: Execution, characters: int | None = None) -> schemas.CommandRecord:
    if not call.tool:
        return schemas.CommandRecord.of(command, settle.LONG_TAIL if characters is None else characters)
    record = CommandForAgent.of(command, OUTPUT_CHARACTERS if characters is None else characters)
    if command.state in Execution.LIVE:
        record.message = "It goes on, and wakes nobody. Call command_status with wait_seconds, or cancel_command."
    return record
