"""What an agent without experimentMcp may not do through the tools of /mcp."""

from apps.accounts.users import Caller
from apps.errors import Forbidden
from apps.experiments.arguments import RunArguments


def check(caller: Caller, arguments: object) -> None:
    """A plain command runs as an experiment does. A profile's agent has a shell anyway, but no GPUs in it."""
    if not isinstance(arguments, RunArguments) or caller.experiment_mcp:
        return
    if caller.experiments_barred:
        raise Forbidden(
            "experiments_not_allowed",
            "A command runs as an experiment does, so it needs an agent token that was made with --experiment-mcp.",
        )
    if caller.bounds and arguments.gpus:
        raise Forbidden("experiments_not_allowed", "A command with GPUs needs experimentMcp on the agent's profile.")
