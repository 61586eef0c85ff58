import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from apps.documents import storable
from apps.errors import NotFound, Refusal
from apps.knowledge.arguments import AddArguments, SearchArguments
from sciencediscovery.cli import output
from sciencediscovery.cli.flags import sent, spell
from sciencediscovery.cli.lab import Reply, open_library
from sciencediscovery.cli.output import Json
from sciencediscovery.cli.project import ProjectId

app = typer.Typer(help="A Project's library of Markdown, text and PDF.")

Limit = Annotated[int, typer.Option(help="The most passages.")]
Method = Annotated[str, typer.Option(metavar="lexical|semantic|hybrid")]
OF_ONE_FILE = ("document_unusable", "library_full", "invalid_arguments")
COLUMNS = ["name", "version", "passage_count", "source"]


@app.command()
def add(
    paths: Annotated[list[Path], typer.Argument(help="Files, or folders of them.")],
    source: Annotated[str | None, typer.Option(help="Where they are from: an address or a citation.")] = None,
    version: Annotated[str | None, typer.Option(help="By default 1, 2 and so on.")] = None,
    project: ProjectId = None,
    json: Json = False,
) -> None:
    """Add documents, or new versions of them. One that is refused stops no other, and the exit code is then 2."""
    from apps.knowledge.rules import reading

    library, added, refused = open_library(project), dict[str, Reply](), []
    for name, path in _files(paths):
        try:
            if name in added:
                raise reading.refusal(str(path), f"has the same name as another of these files, {name}")
            reading.require_name(name)
            content = _content(name, path)
            arguments = AddArguments.parse(sent(name=name, source=source, version=version), spell)
            added[name] = library.add(arguments, content)
        except Refusal as error:
            if error.code not in OF_ONE_FILE:
                raise
            refused.append({"name": storable(name), "error": str(error)})
            print(f"Error: {output.printable(str(error))}", file=sys.stderr)
    rows = list(added.values())
    output.show({"added": rows, "refused": refused}, lambda: output.table(rows, COLUMNS, "Nothing was added."))
    raise typer.Exit(2 if refused or not added else 0)


@app.command("list")
def list_documents(project: ProjectId = None, json: Json = False) -> None:
    """The current version of each."""
    rows = open_library(project).documents()
    output.show({"documents": rows}, lambda: output.table(rows, COLUMNS, ""))


@app.command()
def search(
    query: str, limit: Limit = 5, relevance_method: Method = "hybrid", project: ProjectId = None, json: Json = False
) -> None:
    """For yourself. In a campaign, `campaign knowledge` also records what was found."""
    arguments = SearchArguments.parse({"query": query, "limit": limit, "relevance_method": relevance_method}, spell)
    show_passages(open_library(project).search(arguments))


@app.command()
def remove(
    name: Annotated[str, typer.Argument(help="Its name or id.")], project: ProjectId = None, json: Json = False
) -> None:
    """Take a document out of the search. Its bytes stay, since results may cite them."""
    library = open_library(project)
    found = sorted(
        (row for row in library.documents() if name in (row["name"], row["id"])), key=lambda row: row["built_in"]
    )
    if not found:
        raise NotFound("document_not_found", f"The library has no document {name!r}. `knowledge list` shows them.")
    library.remove(found[0]["id"])
    output.show({"removed": found[0]["name"]})


def show_passages(reply: Reply) -> None:
    def for_people() -> None:
        for hit in reply["passages"]:
            place = f"page {hit['page']}" if hit["page"] else hit["heading"] or f"passage {hit['number']}"
            output.say(f"{hit['name']}, version {hit['version']}: {place}", "bold")
            output.say(f"{hit['text']}\n")
        for left in reply.get("left_out", []):
            output.say(f"Left out, {left['reason'].replace('_', ' ')}: {left['name']}, passage {left['number']}", "dim")
        output.say(
            f"{len(reply['passages'])} found by {reply['relevance_method']} search. {reply['note'] or ''}", "dim"
        )

    output.show(reply, for_people)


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
