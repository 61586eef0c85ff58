from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_origin

import typer

from apps.errors import Invalid
from sciencediscovery.cli import output
from sciencediscovery.cli.flags import sent
from sciencediscovery.cli.output import Json
from sciencediscovery.cli.project import console
from sciencediscovery.cli.task import Session

if TYPE_CHECKING:
    from apps.accounts.users import Caller

app = typer.Typer(help="Where experiments run: a Runner, Slurm or Inspire.")

Name = Annotated[str, typer.Argument(help="runner, slurm, inspire, or a plug-in's name.")]
Runner = Annotated[str | None, typer.Option(help="The machine that reaches it. By default, local.")]
MARKS = {True: "passed", False: "FAILED", None: "-"}


@app.command("list")
def list_platforms(json: Json = False) -> None:
    """Each, and how it stands."""
    caller = console()
    from apps.experiments.standing import Platforms

    reply = Platforms.of(caller).plain()
    output.show(reply, lambda: output.table(reply["platforms"], ["name", "state", "problem"], ""))


@app.command("set")
def set_platform(
    name: Name,
    settings: Annotated[
        list[str] | None, typer.Argument(metavar="[SETTING=VALUE]...", help="Repeat one for a list. Empty resets it.")
    ] = None,
    enabled: Annotated[bool | None, typer.Option("--on/--off", help="Whether it takes new work.")] = None,
    restricted: Annotated[bool | None, typer.Option("--restricted/--open", help="To staff and allowed users.")] = None,
    allow: Annotated[list[str] | None, typer.Option(help="All the allowed users. Repeats.")] = None,
    json: Json = False,
) -> None:
    """Change its settings. With none, show them."""
    caller = console()
    from apps.experiments import setups
    from apps.experiments.arguments import SetupArguments
    from apps.experiments.platforms import registry

    fields, given = type(registry.get(name).settings).model_fields, dict[str, Any]()
    for assignment in settings or []:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise Invalid("invalid_arguments", f"Give {assignment!r} as SETTING=VALUE. There are: {', '.join(fields)}.")
        listed = (key := key.replace("-", "_")) in fields and get_origin(fields[key].annotation) is list
        given[key] = [*(given.get(key) or []), value] if listed and value else value or None
    if changes := sent(enabled=enabled, restricted=restricted, allowed_users=allow, settings=given or None):
        setups.change(caller, name, SetupArguments.parse(changes))
    _show(caller, name)


@app.command()
def check(name: Name, runner: Runner = None, json: Json = False) -> None:
    """Reach it now. Exits with 1 if that fails."""
    caller = console()
    from apps.experiments import setups

    works, _ = setups.check(caller, name, runner)
    _show(caller, name)
    raise typer.Exit(not works)


@app.command()
def accept(
    name: Name,
    options: Annotated[
        list[str] | None, typer.Argument(metavar="[-- OPTION...]", help="For the resource, such as its partition.")
    ] = None,
    run: Annotated[bool, typer.Option("--run", help="Do it. This uses a little of your allocation.")] = False,
    runner: Runner = None,
    directory: Annotated[Path | None, typer.Option(help="A folder that the platform's machines see too.")] = None,
    minutes: Annotated[float, typer.Option(min=0.01, max=1440, help="The longest wait in one step.")] = 15,
    session: Session = None,
    json: Json = False,
) -> None:
    """Say what a live acceptance would do, or do it. Exits with 1 if it fails."""
    caller = console()
    from apps.agents.arguments import StartArguments
    from apps.experiments.acceptance import Acceptance

    where = sent(runner=runner, directory=directory and str(directory.absolute()), session_id=session)
    task = StartArguments.parse({"title": f"Acceptance of {name}"[:200], **where})
    acceptance = Acceptance(caller, name, options or [], task, minutes * 60)
    with output.progress() as tell:
        report = acceptance.run(lambda step: tell(lambda: step)) if run else acceptance.plan()

    def for_people() -> None:
        for step in report.checks:
            output.say(f"{MARKS[step.passed]:{6 * run}} {step.does}. {step.detail}")
        if report.left_running:
            output.say(f"Not seen to stop, so look for it on the platform: {', '.join(report.left_running)}")
        output.say(f"The acceptance {MARKS[report.passed]}." if run else "Nothing was done. Add --run to do this.")

    output.show(report.plain(), for_people)
    raise typer.Exit(report.passed is False)


def _show(caller: "Caller", name: str) -> None:
    from apps.experiments.standing import PlatformRecord

    reply = PlatformRecord.of(caller, name).plain()
    shown = {key: reply[key] for key in ("name", "state", "problem", "restricted", "allowed_users")}
    shown |= reply["settings"] | {f"check on {found['runner']}": found["said"] for found in reply["checks"]}
    output.show(reply, lambda: output.fields(shown))
