"""Files go between this computer and a Session's workspace on the server, and with --runner on to a Runner."""

from pathlib import Path, PurePosixPath
from typing import Annotated

import typer

from apps.errors import Invalid, NotFound, Refusal
from apps.projects.storage import overwriting
from apps.runners.daemon.filesystem import transfer
from apps.runners.daemon.wire import Files, Listing
from sciencediscovery.cli import output
from sciencediscovery.cli.groups import Group, SessionId
from sciencediscovery.cli.output import Json
from sciencediscovery.cli.transport import Reply
from sciencediscovery.cli.transport.workspace import Workspace

group = Group("workspace")

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that differ.")]


@group.app.command()
def push(
    source: Annotated[Path, typer.Argument(help="A file or folder on this computer.")],
    target: Annotated[str | None, typer.Argument(help="Its path in the workspace. By default, the same.")] = None,
    runner: Annotated[str | None, typer.Option(help="Go on from the server to this remote Runner.")] = None,
    overwrite: Overwrite = False,
    session: SessionId = None,
    json: Json = False,
) -> None:
    """Send files. Unchanged ones are skipped."""
    if not source.exists():
        raise NotFound("file_not_found", f"There is no {source}.")
    real, workspace = source.resolve(), Workspace(session)
    same = real.name if source.is_absolute() or ".." in source.parts else str(source)
    place = _in_workspace(f"{target}{real.name}" if real.is_file() and (target or "").endswith("/") else target or same)
    place = real.name if real.is_file() and place == "." else place
    with output.progress():
        listing = transfer.listing(str(real.parent), real.name)
        names = _moved(listing["files"], real.name, place)
        files = {name: listing["files"][original] for name, original in names.items()}
        found = workspace.compare(files)
        if wanted := overwriting.to_send(files, found, "the server", overwrite=overwrite):
            parcel = transfer.send(str(real.parent), {names[name]: files[name] for name in wanted})
            workspace.receive(wanted, parcel, keep=overwriting.to_keep(found, overwrite=overwrite))
        try:
            onward = (
                workspace.sync("push", {**_onward(runner, place, overwrite), "only_files": list(files)})
                if runner and files
                else None
            )
        except Refusal as refusal:
            message = f"The files are on the server, but did not all reach {runner}. {refusal.message}"
            raise Refusal(refusal.code, message, **refusal.details) from refusal
    _show(place, files, wanted, listing["skipped"], onward)


@group.app.command()
def pull(
    source: Annotated[str, typer.Argument(help="A file or folder in the workspace.")],
    target: Annotated[str | None, typer.Argument(help="Its path on this computer. By default, the same.")] = None,
    runner: Annotated[str | None, typer.Option(help="First bring it to the server from this remote Runner.")] = None,
    overwrite: Overwrite = False,
    session: SessionId = None,
    json: Json = False,
) -> None:
    """Fetch files. Unchanged ones are skipped."""
    place, workspace = _in_workspace(source), Workspace(session)
    with output.progress():
        onward = workspace.sync("pull", _onward(runner, place, overwrite)) if runner else None
        # The server's copy of a folder may hold more than the Runner's.
        there = workspace.on_runner(runner, place)["files"] if runner else None
        listing = workspace.listing(place) if there != {} else Listing(files={}, skipped=[])
        listed = {name: entry for name, entry in listing["files"].items() if there is None or name in there}
        real = Path(target or place).resolve()
        if target and (real.is_dir() or target.endswith("/")) and place in listed:
            real /= PurePosixPath(place).name
        names = _moved(listed, place, real.name)
        files = {name: listed[original] for name, original in names.items()}
        found = transfer.compare(str(real.parent), files)
        if wanted := overwriting.to_send(files, found, "this computer", overwrite=overwrite):
            parcel = workspace.send({names[name]: files[name] for name in wanted})
            keep = overwriting.to_keep(found, overwrite=overwrite)
            overwriting.require_whole(transfer.receive(str(real.parent), wanted, parcel, keep))
    _show(str(real), files, wanted, listing["skipped"], onward)


def _in_workspace(named: str) -> str:
    path = PurePosixPath(named)
    if path.is_absolute() or ".." in path.parts:
        raise Invalid("invalid_path", f"{named!r} must be a path within the workspace, with no '..' in it.")
    return str(path)


def _moved(files: Files, old: str, new: str) -> dict[str, str]:
    """Each file's name at its target, and at its source."""
    return {str(new / PurePosixPath(name).relative_to(old)): name for name in files}


def _onward(runner: str, place: str, overwrite: bool) -> dict[str, object]:
    return {"runner": runner, "paths": [place], "overwrite": overwrite}


def _show(target: str, files: Files, sent: Files, skipped: list[str], onward: Reply | None) -> None:
    own = {
        "target": target,
        "files": len(sent),
        "sent_bytes": sum(size for _, _, size in sent.values()),
        "unchanged": len(files) - len(sent),
        "skipped": [*skipped, *(onward["skipped"] if onward else [])][: overwriting.MAX_NAMED],
    }

    def counts(leg: Reply) -> str:
        return f"{leg['files']:,} sent ({leg['sent_bytes']:,} bytes), {leg['unchanged']:,} unchanged"

    shown = {"To": target, "Files": counts(own), "Runner": onward and counts(onward), "Links left out": own["skipped"]}
    output.show({**own, "sync": onward}, lambda: output.fields(shown))
