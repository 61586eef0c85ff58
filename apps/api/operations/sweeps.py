"""Sweeps: searches for the best parameters of a command."""

from apps.api.declare import operation
from apps.schemas import Arguments, Line
from apps.sweeps import arguments


@operation("POST sweeps", status=201, command="sweep start ARGS")
class StartSweep(arguments.SweepByHand):
    """Search for a command's best parameters. It returns at once, and `sciencediscovery wait ID` sleeps to its end."""


@operation(
    tool="experiments/sii_start_sweep",
    subject="own_task",
    destructive=True,
    listed=("args", "space", "metric", "goal", "sampler", "pruner", "trials", "parallel", "group"),
)
class StartSweepUnderTask(arguments.SweepArguments):
    """Search for the best parameters. Takes sii_submit_experiment's options too. Defer on its id to get the table."""


@operation("GET sweeps", role="user", command="sweep list")
class ListSweeps(Arguments):
    """Your sweeps, newest first."""

    project: Line | None = None
    session: Line | None = None
    task: Line | None = None
    group: Line | None = None
    status: Line | None = None


@operation("GET sweeps/<sweep>", tool="experiments/sii_get_sweep", command="sweep status SWEEP")
class GetSweep(Arguments):
    """A sweep's trials, from the best."""


@operation(
    "POST sweeps/<sweep>/cancel",
    page=True,
    destructive=True,
    tool="experiments/sii_cancel_sweep",
    command="sweep cancel SWEEP",
)
class CancelSweep(Arguments):
    """Stop a sweep and its trials."""
