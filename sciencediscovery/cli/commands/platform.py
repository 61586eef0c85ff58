from typing import Annotated, Any

import typer

from apps.api.operations import platforms as ops
from apps.errors import Invalid
from sciencediscovery.cli import output
from sciencediscovery.cli.groups import Group
from sciencediscovery.cli.transport import Reply, call, sent

MARKS = {True: "passed", False: "FAILED", None: "-"}

group = Group("platform", ops)
group.table(ops.ListPlatforms, "name state problem")


@group.app.command("set")
def set_platform(
    name: Annotated[str, typer.Argument(help="runner, slurm, inspire, or a plug-in's name.")],
    settings: Annotated[
        list[str] | None, typer.Argument(metavar="[SETTING=VALUE]...", help="Repeat one for a list. Empty resets it.")
    ] = None,
    enabled: Annotated[bool | None, typer.Option("--on/--off", help="Whether it takes new work.")] = None,
    restricted: Annotated[bool | None, typer.Option("--restricted/--open", help="To staff and allowed users.")] = None,
    allow: Annotated[list[str] | None, typer.Option(help="All the allowed users. Repeats.")] = None,
    json: output.Json = False,
) -> None:
    """Change its settings. With none, show them."""
    platform, given = call(ops.GetPlatform, name=name), dict[str, Any]()
    known = platform["settings"] or {}
    for assignment in settings or []:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise Invalid("invalid_arguments", f"Give {assignment!r} as SETTING=VALUE. There are: {', '.join(known)}.")
        is_list = isinstance(known.get(key := key.replace("-", "_")), list)
        given[key] = [*(given.get(key) or []), value] if is_list and value else value or None
    changes = sent(enabled=enabled, restricted=restricted, allowed_users=allow, settings=given or None)
    _show(call(ops.UpdatePlatform, name=name, **changes) if changes else platform)


@group.command(ops.CheckPlatform)
def check(**given: Any) -> None:
    """Exits with 1 if that fails."""
    _show(platform := call(ops.CheckPlatform, **given))
    raise typer.Exit(not platform["works"])


@group.command(ops.AcceptPlatform, paths=["directory"])
def accept(**given: Any) -> None:
    """Exits with 1 if it fails."""
    with output.progress() as progress:
        report = call(ops.AcceptPlatform, progress=progress, **given)

    def for_people() -> None:
        for step in report["checks"]:
            output.say(f"{MARKS[step['passed']]:{6 if report['ran'] else 1}} {step['does']}. {step['detail']}")
        if report["left_running"]:
            output.say(f"Not seen to stop, so look for it on the platform: {', '.join(report['left_running'])}")
        ending = f"The acceptance {MARKS[report['passed']]}."
        output.say(ending if report["ran"] else "Nothing was done. Add --run to do this.")

    output.show(report, for_people)
    raise typer.Exit(report["passed"] is False)


def _show(platform: Reply) -> None:
    shown = {key: platform[key] for key in ("name", "state", "problem", "restricted", "allowed_users")}
    shown |= platform["settings"] or {}
    shown |= {f"check on {found['runner']}": found["said"] for found in platform["checks"]}
    output.show(platform, lambda: output.fields(shown))
