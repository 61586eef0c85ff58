"""Add an uploaded file to a library, for the page and for REST."""

from collections.abc import Iterable, Mapping

from apps.accounts.users import Caller
from apps.knowledge import library
from apps.knowledge.arguments import AddArguments
from apps.knowledge.models import Document
from apps.knowledge.rules import reading
from apps.projects.models import Project


def add(
    caller: Caller, project: Project, name: str, size: int, chunks: Iterable[bytes], fields: Mapping[str, object]
) -> Document:
    if "name" not in fields:
        reading.require_name(name)
    arguments = AddArguments.parse({"name": name, **fields})
    reading.require_size(arguments.name, size)
    return library.add(caller, project, arguments, b"".join(chunks))
