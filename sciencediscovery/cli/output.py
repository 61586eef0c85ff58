"""Tables and progress on a terminal; otherwise one JSON document on stdout."""

import contextlib
import itertools
import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from apps.errors import Refusal

if TYPE_CHECKING:
    from rich.console import Console

Json = Annotated[bool, typer.Option("--json", help="Print JSON, on a terminal too.")]


def wants_json() -> bool:
    # Read from argv, since a usage error must honour the flag before it is parsed.
    return "--json" in itertools.takewhile("--".__ne__, sys.argv[1:]) or not sys.stdout.isatty()


def show(document: Any, for_people: Callable[[], object] | None = None) -> None:
    if wants_json():
        print(json.dumps(document, indent=2, allow_nan=False), flush=True)
    elif for_people:
        for_people()
    else:
        fields(labelled(document))


def on_terminal(describe: Callable[[Any], None]) -> Callable[[Any], None]:
    """Decorates a function that prints a reply for people, so that programs get the reply as JSON instead."""
    return lambda reply: show(reply, lambda: describe(reply))


def labelled(document: Mapping[str, Any]) -> dict[str, Any]:
    return {name.replace("_", " ").capitalize(): value for name, value in document.items()}


def refuse(refusal: Refusal) -> None:
    print(f"Error: {printable(refusal.message)}", file=sys.stderr)
    if wants_json():
        show(refusal.document())


def console() -> "Console":
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False)


def say(text: str, style: str | None = None) -> None:
    console().print(printable(text), style=style, soft_wrap=True)


def text(content: bytes) -> None:
    """Print a file's contents: as they are into a pipe, and safely on a terminal."""
    if wants_json():
        sys.stdout.buffer.write(content)
    else:
        say(content.decode(errors="replace"))


def note(line: str) -> None:
    """For the person, whatever stdout is given to."""
    print(printable(line), file=sys.stderr)


def fields(values: Mapping[str, Any]) -> None:
    """Not a table, which would break a long link or token across lines."""
    width = max(map(len, values), default=0)
    for name, value in values.items():
        if value not in (None, "", []):
            say(f"{name:<{width}}  {_cell(value)}")


def table(rows: Sequence[Mapping[str, Any]], columns: Sequence[str], empty: str) -> None:
    from rich.table import Table

    grid = Table(box=None, pad_edge=False)
    for name in columns:
        label = name if "." in name else name.replace("_", " ").capitalize()  # metrics.val_loss is a user's own name
        grid.add_column(printable(label), overflow="fold", no_wrap=name == "id")
    for row in rows:
        grid.add_row(*(printable(_cell(row[name])) for name in columns))
    console().print(grid if rows else empty)


@on_terminal
def passages(reply: Mapping[str, Any]) -> None:
    """Of a search in a library."""

    for hit in reply["passages"]:
        place = f"page {hit['page']}" if hit["page"] else hit["heading"] or f"passage {hit['number']}"
        say(f"{hit['name']}, version {hit['version']}: {place}", "bold")
        say(f"{hit['text']}\n")
    for left in reply.get("left_out", []):
        say(f"Left out, {left['reason'].replace('_', ' ')}: {left['name']}, passage {left['number']}", "dim")
    say(f"{len(reply['passages'])} found by {reply['relevance_method']} search. {reply['note'] or ''}", "dim")


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Gives a function that shows a line of progress, on a terminal."""
    if wants_json():
        yield lambda line: None
        return
    from rich.text import Text

    with console().status("Waiting", refresh_per_second=4) as spinner:
        yield lambda line: spinner.update(Text(printable(line)))


def printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def _cell(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)
