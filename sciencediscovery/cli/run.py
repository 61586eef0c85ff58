"""One comparison of two commands."""

from pathlib import Path
from typing import Annotated, Any

import typer

from apps.campaigns import config
from apps.campaigns.arguments import RunArguments
from apps.errors import Invalid
from sciencediscovery.cli import output
from sciencediscovery.cli.campaign import show_verdict, waiting
from sciencediscovery.cli.flags import flags_of, spell
from sciencediscovery.cli.lab import Reply, open_lab, server_url
from sciencediscovery.cli.output import Json

WAY_BACK = "`run --id ID` takes it up again; the overview page has the id."


@flags_of(RunArguments, repeating=("env", "guard"))
def run(
    earlier: Annotated[str | None, typer.Option("--id", help="Instead: show an earlier run, or wait for it.")] = None,
    json: Json = False,
    **given: Any,
) -> None:
    """Compare two commands once, with no set-up. Exits with 0 for PASS, 1 for FAIL, and otherwise 2."""
    flags = {name: value for name, value in given.items() if value not in (None, [])}
    if earlier and flags:
        raise Invalid("invalid_arguments", "--id shows an earlier run, and takes no other flags.")
    if not server_url():  # on a server elsewhere, paths start in the Session's workspace
        flags = config.laid_over(None, flags, at=Path.cwd()) | {"cwd": str(Path(flags.get("cwd", ".")).absolute())}
    arguments = None if earlier else RunArguments.parse(flags, spell)
    with waiting(True, WAY_BACK) as wait:
        reply = open_lab().run(arguments, wait) if arguments else open_lab().run_status(str(earlier), wait)
    finish(reply)


def finish(reply: Reply) -> None:
    def describe() -> None:
        assessment = reply["assessment"]
        show_verdict(assessment)
        for warning in assessment["warnings"]:
            output.say(f"Warning: {warning}", "yellow")
        output.fields({"Id": reply["id"], "Evidence": reply["directory"], "Page": reply["url"]})

    output.show(reply, describe)
    raise typer.Exit({"PASS": 0, "FAIL": 1}.get(reply["verdict"], 2))
