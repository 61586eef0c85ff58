from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from apps.api.operations import campaigns as ops
from apps.campaigns.setup import config
from apps.errors import Invalid
from sciencediscovery.cli.commands.measuring.optimize import shell_variables
from sciencediscovery.cli.groups import command_for
from sciencediscovery.cli.transport import call, is_remote
from sciencediscovery.cli.verdicts import follow_run


def compare(
    earlier: Annotated[str | None, typer.Option("--id", help="Instead: show an earlier run, or wait for it.")] = None,
    fail_on: Annotated[
        Literal["no-gain", "regression"],
        typer.Option(help="With regression, exit with 1 only if the candidate is worse or broken."),
    ] = "no-gain",
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the text for a pull request.")] = False,
    **given: Any,
) -> None:
    """Exits with 0 for PASS, 1 for FAIL, and otherwise 2."""
    if earlier and given:
        raise Invalid("invalid_arguments", "--id shows an earlier run, and takes no other flags.")
    if not is_remote():  # on a server elsewhere, paths start in the Session's workspace
        given = config.laid_over(None, given, at=Path.cwd()) | {"cwd": str(Path(given.get("cwd", ".")).absolute())}
        if "baseline_ref" in given:
            given["env"] = [*shell_variables(), *given.get("env", [])]
    reply = call(ops.GetRun, run=earlier) if earlier else call(ops.CompareCommands, **given)
    follow_run(reply, needs_gain=fail_on == "no-gain", as_markdown=markdown)


run = command_for(ops.CompareCommands, compare)
