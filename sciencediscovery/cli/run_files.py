"""The `experiment` commands that show and fetch a run's code and artifacts."""

from pathlib import Path
from typing import Annotated, Any

import typer

from apps.api.operations import provenance as ops
from apps.errors import Conflict, Invalid, NotFound
from apps.runners.daemon.filesystem import transfer
from apps.runners.daemon.wire import Parcel
from sciencediscovery.cli import output
from sciencediscovery.cli.groups import Group
from sciencediscovery.cli.transport import Reply, call, download


def add_to(group: Group) -> None:
    group.shows(ops.GetProvenance)(_show_provenance)
    group.shows(ops.CompareExperiments)(_show_comparison)
    group.command(ops.DownloadCode)(_code)
    group.command(ops.DownloadUncommittedDiff)(_diff)
    group.command(ops.ListRunArtifacts)(_artifacts)


def _code(
    to: Annotated[Path | None, typer.Option(help="A new file. By default, ID.tar.gz.")] = None, **given: Any
) -> None:
    chunks = download(ops.DownloadCode, **given)
    target = to or Path(f"{given['experiment']}.tar.gz")
    try:
        with target.open("xb") as file:
            file.writelines(chunks)
    except OSError as error:
        raise Invalid("invalid_path", f"{target} cannot be written: {error.strerror}.") from error
    output.show({"written": str(target)})


def _diff(**given: Any) -> None:
    output.text(b"".join(download(ops.DownloadUncommittedDiff, **given)))


def _artifacts(
    to: Annotated[Path | None, typer.Option("--download", help="Save them in this folder.")] = None, **given: Any
) -> None:
    reply = call(ops.ListRunArtifacts, wait_seconds=20, **given)
    if to:
        _save(given["experiment"], reply, to.resolve())
    states = {"waiting": "They are kept when it ends.", "keeping": "They are being copied."}
    rows = [file | {"size": f"{file['size']:,}", "sha256": file["sha256"][:12]} for file in reply["files"]]
    output.show(
        reply, lambda: output.table(rows, ["path", "size", "sha256"], states.get(reply["state"], "It has none."))
    )
    for note in [] if output.wants_json() else reply["notes"]:
        output.note(note)


def _save(experiment: str, reply: Reply, folder: Path) -> None:
    """Each file is checked against its hash, and none replaces a file that differs."""
    if not reply["files"]:
        why = "They have not been kept yet." if reply["state"] in ("waiting", "keeping") else " ".join(reply["notes"])
        raise NotFound("artifact_not_found", f"It has no such artifacts. {why}".strip())
    files = {file["path"]: [file["sha256"], 0o644, file["size"]] for file in reply["files"]}
    found = transfer.compare(str(folder), files)
    if in_the_way := [*found["different"], *found["obstructed"]]:
        raise Conflict("output_exists", f"{folder / in_the_way[0]} exists already, and differs. Name another folder.")
    for path in found["missing"]:
        chunks = download(ops.DownloadRunArtifact, experiment=experiment, path=path)
        try:
            damaged = transfer.receive(str(folder), {path: files[path]}, Parcel(files[path][2], chunks))
        except OSError as error:
            raise Invalid("invalid_path", f"{folder / path} cannot be written: {error.strerror}.") from error
        if damaged:
            raise Conflict("evidence_damaged", f"{path} arrived with another hash. Try again.")


@output.on_terminal
def _show_provenance(reply: Reply) -> None:
    machine = reply["machine"]
    shown = {
        "Commit": reply["commit"] and reply["commit"] + (" with changes" if reply["diff"] else ""),
        "Snapshot": reply["snapshot"]
        and f"{reply['snapshot'][:12]}: {reply['files']:,} files, {reply['bytes']:,} bytes",
        "Changed before start": reply["changed_before_start"],
        "Rerun of": reply["rerun_of"],
        "Machine": [machine["name"], machine["system"], f"{machine['cpus']} CPUs", *machine["gpus"]],
        "Variables": list(map("=".join, reply["env"].items())),
        "Inputs": [f"{name}={one['source']} ({one['sha256'][:12]})" for name, one in reply["inputs"].items()],
        "Outputs": reply["outputs"],
        "Python": reply["python"],
        "Packages": list(map(" ".join, reply["packages"].items())),
    }
    output.fields(shown)
    for note in reply["notes"]:
        output.note(note)


@output.on_terminal
def _show_comparison(reply: Reply) -> None:
    output.table(reply["differences"], ["kind", "name", "first", "second"], "Their settings are the same.")
    if reply["changed_files"] or not reply["notes"]:
        output.say(reply["diff"] or ", ".join(reply["changed_files"]) or "Their code is the same.")
    for note in reply["notes"]:
        output.note(note)
