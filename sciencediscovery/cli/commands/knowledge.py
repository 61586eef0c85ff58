import sys
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any

import typer

from apps.api.declare import as_flag
from apps.api.files import File
from apps.api.operations import knowledge as ops
from apps.errors import NotFound, Refusal
from apps.schemas import storable
from sciencediscovery.cli import output
from sciencediscovery.cli.groups import Group, ProjectId, project_id
from sciencediscovery.cli.output import Json
from sciencediscovery.cli.transport import Reply, call, sent

OF_ONE_FILE = ("document_unusable", "library_full", "invalid_arguments")
COLUMNS = "name version passage_count source"

group = Group("knowledge", ops)
group.table(ops.ListDocuments, COLUMNS)
group.shows(ops.SearchLibrary)(output.passages)


@group.app.command()
def add(
    paths: Annotated[list[Path], typer.Argument(help="Files, or folders of them.")],
    source: Annotated[str | None, typer.Option(help="Where they are from: an address or a citation.")] = None,
    version: Annotated[str | None, typer.Option(help="By default 1, 2 and so on.")] = None,
    project: ProjectId = None,
    json: Json = False,
) -> None:
    """Add documents, or new versions of them. One that is refused stops no other, and the exit code is then 2."""
    from apps.knowledge.rules import reading

    project, added, refused = project_id(project), dict[str, Reply](), []
    for name, path in _files(paths):
        try:
            if name in added:
                raise reading.refusal(str(path), f"has the same name as another of these files, {name}")
            reading.require_name(name)
            file, given = File.of(name, _content(name, path)), sent(name=name, source=source, version=version)
            ops.AddDocument.parse(given, as_flag)
            added[name] = call(ops.AddDocument, project=project, file=file, **given)
            if skipped := ", ".join(map(str, added[name]["skipped_pages"])):
                warning = (
                    f"These pages of {name} have no text, and are not searched: {skipped}. A scan needs OCR first."
                )
                print(f"Warning: {output.printable(warning)}", file=sys.stderr)
        except Refusal as error:
            if error.code not in OF_ONE_FILE:
                raise
            refused.append({"name": storable(name), "error": str(error)})
            print(f"Error: {output.printable(str(error))}", file=sys.stderr)
    rows = list(added.values())
    output.show({"added": rows, "refused": refused}, lambda: output.table(rows, COLUMNS.split(), "Nothing was added."))
    raise typer.Exit(2 if refused or not added else 0)


@group.command(ops.RemoveDocument)
def remove(**given: Any) -> None:
    """Give its name or its id."""
    named, rows = given["document"], call(ops.ListDocuments, project=given["project"])["documents"]
    if not (found := sorted((row for row in rows if named in (row["name"], row["id"])), key=itemgetter("built_in"))):
        raise NotFound("document_not_found", f"The library has no document {named!r}. `knowledge list` shows them.")
    call(ops.RemoveDocument, project=given["project"], document=found[0]["id"])
    output.show({"removed": found[0]["name"]})


def _files(paths: list[Path]) -> Iterator[tuple[str, Path]]:
    """Of a folder, the documents that are not hidden, named from that folder on; if it has none, itself."""
    from apps.knowledge.rules.reading import FORMS

    for path in paths:
        inside = [file.relative_to(path) for file in sorted(path.rglob("*")) if file.is_file()] if path.is_dir() else []
        yield from [
            (f"{path.resolve().name}/{inner}", path / inner)
            for inner in inside
            if inner.suffix.lower() in FORMS and not any(part.startswith(".") for part in inner.parts)
        ] or [(path.name or str(path), path)]


def _content(name: str, path: Path) -> bytes:
    from apps.knowledge.rules import reading

    try:
        if path.is_dir():
            raise reading.refusal(name, "is a folder with no Markdown, text or PDF file")
        reading.require_size(name, path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise reading.refusal(str(path), f"cannot be read: {error.strerror}") from error
