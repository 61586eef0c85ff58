import os
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from apps.api.declare import as_flag
from apps.api.operations import benchmarks as ops
from apps.campaigns.rules import declared
from apps.campaigns.setup import config, starter
from apps.errors import Invalid
from apps.projects.git.client import Git
from apps.projects.storage import overwriting
from apps.projects.storage.snapshot_rules import Selection
from apps.runners.daemon.filesystem import transfer
from sciencediscovery.cli import output, verdicts
from sciencediscovery.cli.commands.measuring import campaign, dispatch
from sciencediscovery.cli.groups import Group
from sciencediscovery.cli.transport import Reply, call, is_remote, links, uploading
from sciencediscovery.cli.transport.workspace import Workspace

Pack = Annotated[str | None, typer.Argument(metavar="TASK", help="The pack's id.", show_default=False)]
Task = Annotated[str | None, typer.Option(help="The same, as a flag.")]


def pack_id(named: Pack = None, task: Task = None) -> str:
    if bool(named) == bool(task):
        raise Invalid("invalid_arguments", "Name one pack. `sciencediscovery benchmarks list` shows their ids.")
    return str(named or task)


group, session = Group("benchmarks", ops, pack=pack_id), Group("benchmarks session", ops)
group.configure(ops.RegisterPacks, paths=["path"])
group.configure(ops.UnregisterPacks, paths=["path"])


@group.shows(ops.ListPacks, ops.RegisterPacks, ops.UnregisterPacks)
@output.on_terminal
def show_catalogue(reply: Reply) -> None:
    output.table(reply["packs"], ["id", "version", "summary"], "There are none.")
    for refused in reply["refused"]:
        output.say(refused["error"], "yellow")


@group.command(ops.GetPack)
def show(**given: Any) -> None:
    reply = call(ops.GetPack, **_anchored(given))

    def describe() -> None:
        output.say(reply["task"])
        shown = {"Pack": f"{reply['id']} {reply['version']}", "Files": reply["candidate_files"]}
        output.fields(shown | {"Rounds": reply["rounds"], "Ready": "yes" if reply["ready"] else "no"})
        for lack in reply["missing"]:
            output.say(lack, "yellow")

    output.show(reply, describe)


@group.command(ops.RunPack, without=["pack"])
def run(named: Pack = None, task: Task = None, **given: Any) -> None:
    """Exits with 0 for PASS, 1 for FAIL, and otherwise 2."""
    given = _anchored(given | {"pack": pack_id(named, task)})
    if not (is_remote() and "candidate" in given):
        return verdicts.follow_run(call(ops.RunPack, **given))
    pack = call(ops.GetPack, **{name: given[name] for name in given.keys() & {"pack", *ops.GetPack.model_fields}})
    with uploading.place_for(root := Path(given["candidate"]).resolve()) as place:
        uploading.mirror(
            Workspace(given.get("session")), root, Selection(pack["candidate_files"]), f"{place}/repo", Git()
        )
        reply = call(ops.RunPack, **given | {"candidate": f"{place}/repo"})
    return verdicts.follow_run(reply)


@session.command(ops.StartPackCampaign, without=["pack"])
def start(named: Pack = None, task: Task = None, **given: Any) -> None:
    """That is DIRECTORY-candidate by default."""
    given = _anchored(given | {"pack": pack_id(named, task)})
    if "job" in given:
        given["job"] = dispatch.job_id(given["job"])
    arguments = ops.StartPackCampaign.parse(given, as_flag)
    if arguments.directory is None:
        raise Invalid("invalid_arguments", "--directory: required. Name a new folder for the campaign's records.")
    verdicts.show_campaign(_start_from_laptop(arguments) if is_remote() else call(ops.StartPackCampaign, **given))


def _start_from_laptop(arguments: ops.StartPackCampaign) -> Reply:
    """The folder to work in is here. It is filled from one that the server makes."""
    directory, request_id = Path(str(arguments.directory)).resolve(), arguments.request_id or arguments.job
    repo = Path(arguments.candidate or f"{directory}-candidate").resolve()
    links.require_new(directory, request_id)
    declared.require_apart(directory, repo, None)
    if not (arguments.candidate or (directory / links.LINK).exists()):
        starter.require_no_earlier_work(repo)
    repo.mkdir(parents=True, exist_ok=True)
    with uploading.place_for(repo) as place:
        there = f"{place}/{quote(arguments.pack, safe='').replace('.', '%2E')}"
        given = arguments.model_dump(exclude_unset=True) | {"directory": None, "candidate": there}
        reply = call(ops.StartPackCampaign, **given)
        links.write(directory, reply["id"], repo, request_id)
        workspace = Workspace(reply["session_id"])
        listed = {name.removeprefix(f"{there}/"): entry for name, entry in workspace.listing(there)["files"].items()}
        if lacking := {name: entry for name, entry in listed.items() if not os.path.lexists(repo / name)}:
            parcel = workspace.send({f"{there}/{name}": entry for name, entry in lacking.items()})
            overwriting.require_whole(transfer.receive(str(repo), lacking, parcel, list(lacking)))
        uploading.clear(workspace, there)  # or a later start would be given these, and not its own baseline
    return reply | {"repo": str(repo)}


def _anchored(given: dict[str, Any]) -> dict[str, Any]:
    if "candidate" in given:
        given["candidate"] = str(Path(given["candidate"]).expanduser().absolute())
    return config.laid_over(None, given, at=Path.cwd(), afar=is_remote())


for command in campaign.group.build().registered_commands:
    if command.name in ("knowledge", "check", "round", "profile", "history", "status", "final", "recover", "resume"):
        session.app.registered_commands.append(command)
group.app.add_typer(session.build(), name="session", help="A pack's campaign. After `start`, as any other campaign.")
