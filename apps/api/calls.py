"""Carry out one call of an operation, whichever entry point it came through."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import UnionType
from typing import Any, Generic, NamedTuple, TypeVar, Union, get_args, get_origin, get_type_hints

from django.db.models import QuerySet
from django.utils.functional import cached_property
from django.utils.module_loading import import_string

from apps.accounts.users import Caller, is_superuser
from apps.api.declare import Operation, operation_of
from apps.api.files import File
from apps.api.subjects import Subject
from apps.errors import Forbidden
from apps.projects import access
from apps.projects.models import Role
from apps.runners.access import require_human_staff
from apps.schemas import Arguments, Document

A = TypeVar("A", bound=Arguments, covariant=True)
D = TypeVar("D", bound=Document)


class ToolCall(NamedTuple):
    name: str
    id: str  # the harness's own for this call, if it sent one


@dataclass
class Call(Generic[A]):
    kind: type[A]
    caller: Caller
    data: Any  # as it was sent
    spell: Callable[[str], str] = str  # names an argument as the entry point does
    wait_seconds: float = 0
    task_id: str | None = None
    tool: ToolCall | None = None  # over MCP, whose replies are shorter and carry receipt markers
    file: File | None = None
    progress: Callable[[str], None] = lambda line: None

    @cached_property
    def arguments(self) -> A:
        return self.data if isinstance(self.data, self.kind) else self.kind.parse(self.data, self.spell)


@dataclass
class Page(Generic[D]):
    """A list, of which the entry point takes a part."""

    rows: QuerySet[Any] | Sequence[Any]
    describe: Callable[[Any], D] = lambda row: row
    describe_all: Callable[[list[Any]], Iterable[D]] | None = None  # instead, to make its queries once for all rows

    def count(self) -> int:
        return self.rows.count() if isinstance(self.rows, QuerySet) else len(self.rows)

    def documents(self, rows: Iterable[Any]) -> list[D]:
        return list(self.describe_all(list(rows)) if self.describe_all else map(self.describe, rows))


def perform(call: Call[Arguments], ids: Mapping[str, Any]) -> Any:
    """Fetch the subjects and check the role, before anything is said about the arguments. Then run the handler."""
    operation, subjects = operation_of(call.kind), list[Any]()
    if operation.role == "staff":
        require_human_staff(call.caller, "do this")
    if operation.role == "superuser" and not is_superuser(call.caller):
        raise Forbidden("staff_only", "Only a superuser may do this.")
    if "administers" in operation.options and not call.caller.may_administer:
        raise Forbidden("token_too_old", "This token was made before tokens could do this. Make a new one.")
    for subject, load, names in _loaders(operation, by_tool=call.tool is not None):
        given = [ids[name] for name in names]
        subjects.append(
            import_string(load)(subjects[-1] if subject.nested else call.caller, *given) if load else given[0]
        )
        if subject.project and operation.role in (Role.EDITOR, Role.OWNER):
            project = subjects[-1] if subject.project == "self" else operator.attrgetter(subject.project)(subjects[-1])
            access.require(call.caller, project, Role(operation.role))
    if not operation.options.get("unparsed"):
        call.arguments  # noqa: B018 - refuses bad ones before the handler has changed anything
    return import_string(operation.handler)(call, *subjects)


def result_type(operation: Operation) -> Any:
    """A Document, a Page of one, File or NoneType. Of a union, the first is REST's."""
    hint = get_type_hints(import_string(operation.handler))["return"]
    return get_args(hint)[0] if get_origin(hint) in (Union, UnionType) else hint


def _loaders(operation: Operation, *, by_tool: bool) -> list[tuple[Subject, str, Sequence[str]]]:
    if by_tool:
        return [(subject, subject.find or subject.load, subject.tool_arguments) for subject in operation.tool_subjects]
    return [(subject, subject.load, [name]) for name, subject in operation.subjects.items()]
