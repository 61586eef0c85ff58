"""Experiments, plain commands, and what a Project has used."""

from pydantic import Field

from apps.agents.arguments import Deferral, Ids
from apps.api.declare import operation
from apps.experiments import arguments
from apps.experiments.rules import query
from apps.schemas import Arguments, Line, Text

ONE = "experiments/<experiment>"


@operation(
    "GET experiments",
    role="user",
    tool="experiments/sii_search_experiments",
    listed=("group", "status", "where", "sort"),
    command="experiment list",
)
class ListExperiments(Arguments):
    """Your experiments, newest first, or a search over their parameters and metrics.

    MCP: It covers the whole Project, and so earlier Tasks too.
    """

    project: Line | None = None
    session: Line | None = None
    task: Line | None = None
    group: Line | None = None
    status: Line | None = None
    where: Text | None = Field(None, description=f"Such as: {query.EXAMPLE}")
    sort: Line | None = Field(None, description="Such as metrics.loss, or -metrics.accuracy for the greatest first.")


@operation("POST experiments", status=201, command="experiment submit ARGS")
class SubmitExperiment(arguments.ByHand):
    """Start an experiment, and return at once. `sciencediscovery wait ID` sleeps until it has ended."""


@operation("POST experiments/register", status=201, command="experiment register NAME")
class RegisterOwnExperiment(arguments.RegisterByHand):
    """Watch work that you started some other way."""


@operation(tool="experiments/sii_submit_experiment", subject="own_task", destructive=True)
class SubmitUnderTask(arguments.SubmitArguments):
    """Start one experiment, which the server then watches. It returns at once; defer to sleep until it ends."""


@operation("POST tasks/<own_task>/experiments/register", status=201, tool="experiments/sii_register_experiment")
class RegisterExperiment(arguments.RegisterArguments):
    """Watch a resource that exists already, under a Task of your own. Creates and starts nothing."""


@operation("POST tasks/<own_task>/experiments/batch", tool="experiments/sii_submit_batch", destructive=True)
class SubmitBatch(arguments.BatchArguments):
    """Up to 100 submissions under a Task of your own, each with its own request id and its own outcome.

    MCP: Each has the arguments of sii_submit_experiment.
    """


@operation(f"GET {ONE}", tool="experiments/sii_get_experiment", command="experiment show EXPERIMENT")
class GetExperiment(Arguments):
    """How an experiment stands.

    MCP: It does not wait, so do not call it in a loop.
    """


@operation(f"GET {ONE}/log", command="experiment logs EXPERIMENT")
class GetExperimentLog(Arguments):
    """The last 32,000 characters of its output."""


@operation(f"GET {ONE}/log/lines", waits=0, tool="experiments/sii_read_log", subject="session_experiment")
class ReadExperimentLog(arguments.LogArguments):
    """A range of the lines of an experiment's whole log, or a search in it."""


@operation(f"GET {ONE}/log/all", page=True)
class DownloadExperimentLog(Arguments):
    """Its whole log, as a file."""


@operation(
    f"GET {ONE}/metrics",
    tool="experiments/sii_get_metrics",
    subject="project_experiment",
    command="experiment metrics EXPERIMENT",
)
class GetExperimentMetrics(arguments.CurveArguments):
    """An experiment's curves, as steps and values.

    MCP: They are thinned to fit a short reply.
    """


@operation("GET projects/<project>/curves")
class GetGroupCurves(arguments.CurveArguments):
    """One curve of each of a group's newest 1,000 experiments."""

    group: Line
    name: Line | None = Field(None, description="By default, the first by name.")


@operation(f"GET {ONE}/events")
class ListExperimentEvents(Arguments):
    """What has happened to it, oldest first."""


@operation(
    f"POST {ONE}/cancel",
    page=True,
    destructive=True,
    tool="experiments/sii_cancel_experiment",
    command="experiment cancel EXPERIMENT",
)
class CancelExperiment(Arguments):
    """Ask an experiment's platform to stop it. Its status follows when the platform confirms."""


@operation(f"POST {ONE}/abandon", page=True, command="experiment abandon EXPERIMENT")
class AbandonExperiment(Arguments):
    """Give up on an experiment whose fate cannot be learned. It is never counted as a success."""


@operation(f"POST {ONE}/keep-waiting", page=True, command="experiment keep-waiting EXPERIMENT")
class KeepWaiting(Arguments):
    """Decline an agent's request to give up on an experiment."""


@operation(tool="experiments/sii_abandon_experiment", subject="experiment")
class AskToAbandon(arguments.AbandonArguments):
    """Ask to give up on an experiment whose fate cannot be learned. It blocks your Task until a person agrees."""


@operation(tool="experiments/sii_defer_task", under_task=True)
class DeferOnExperiments(Deferral):
    """Save your context and sleep, at no cost, until there is news of these experiments. End your turn after this."""

    experiment_ids: Ids


@operation(tool="experiments/sii_command", subject="own_task", destructive=True)
class RunPlatformCommand(arguments.CommandArguments):
    """One short command of the platform's, such as ["help"]. One that would create something is submitted."""


@operation(tool="experiments/sii_read_knowledge", role="user", read_only=True)
class ReadPlatformGuide(arguments.GuideArguments):
    """List the platform's guides, or read one. Start with SKILL.md."""


@operation("GET projects/<project>/experiments.csv", media_type="text/csv", command="experiment export GROUP")
class ExportExperiments(Arguments):
    """A group's parameters and metrics, as CSV."""

    group: Text = ""


@operation("GET projects/<project>/usage")
class ListUsage(Arguments):
    """Each resource that a Project has used."""


@operation("GET projects/<project>/usage/summary", command="experiment usage")
class SummariseUsage(arguments.UsageArguments):
    """A Project's CPU and GPU hours."""


@operation("GET projects/<project>/usage.csv", media_type="text/csv")
class ExportUsage(arguments.UsageArguments):
    """The hours of each run, as CSV."""


@operation("GET projects/<project>/experiment-policy")
class GetExperimentPolicy(Arguments):
    """A Project's default platform, and its cap on GPU hours."""


@operation("PATCH projects/<project>/experiment-policy", role="owner")
class UpdateExperimentPolicy(arguments.PolicyArguments):
    """Change them. What is left out stays as it is."""


@operation(
    "POST sessions/<session>/commands",
    status=201,
    tool="runners/run_command",
    subject="session_or_task",
    destructive=True,
)
class RunCommand(arguments.RunArguments):
    """Run something short on a Runner, and wait up to 20 s. Nothing wakes you later: long work is an experiment."""


@operation("GET sessions/<session>/commands")
class ListCommands(Arguments):
    """A Session's plain commands, newest first."""


@operation("GET commands/<command>", waits=0, tool="runners/command_status")
class GetCommand(Arguments):
    """A command's state, and the end of its output."""

    characters: int | None = Field(None, ge=0, le=32_000, description="Of its output; at most 32,000.")


@operation("POST commands/<command>/cancel", tool="runners/cancel_command", destructive=True)
class CancelCommand(Arguments):
    """Stop a command."""
