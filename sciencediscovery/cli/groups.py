"""Make commands from the operations' declarations: a flag for each argument, and a way to name each subject."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from inspect import Parameter
from pathlib import Path
from types import ModuleType, NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from apps.api.declare import as_flag, operation_of
from apps.api.operations import declared_in
from apps.schemas import Arguments, Document, choices_of, description_of
from sciencediscovery.cli import output
from sciencediscovery.cli.transport import Reply, call, default_session, is_remote

Function = Callable[..., Any]
Presenter = TypeVar("Presenter", bound=Callable[[Reply], None])
ProjectId = Annotated[str | None, typer.Option("--project", help="The Project's id. By default, your default one.")]
SessionId = Annotated[str | None, typer.Option("--session", help="The Session's id. By default, your default one.")]


def project_id(project: ProjectId = None) -> str:
    return project or str(default_session()["project_id"])


def session_id(session: SessionId = None) -> str:
    return session or str(default_session()["id"])


def runner_name(runner: Annotated[str, typer.Option(help="The machine that it is on.")] = "local") -> str:
    return runner


# How a subject is named, unless it is positional. A function's parameters are the flags, and it gives the id.
SUBJECT_FLAGS: dict[str, Function] = {"project": project_id, "session": session_id, "runner": runner_name}


def command_for(
    kind: type[Arguments],
    function: Function,
    *,
    subjects: Mapping[str, Function] = SUBJECT_FLAGS,
    without: Collection[str] = (),
    paths: Collection[str] = (),
    negatable: bool = False,
) -> Function:
    """Give a function the operation's flags besides its own. Those that were set, and the subjects' ids, are `**given`.

    Arguments in `without` get no flag. Those in `paths` are on the server, so beside it they may be relative.
    """
    operation = operation_of(kind)
    own = {name: one for name, one in inspect.signature(function).parameters.items() if one.kind != one.VAR_KEYWORD}
    resolvers = {name: subjects[name] for name in operation.subjects if name not in operation.positionals}
    flags = {
        name: _flag(name, field, negatable)
        for name, field in kind.model_fields.items()
        if name not in (*without, *operation.positionals) and _fits_a_flag(field.annotation)
    }
    generated = {name: _positional(name, kind.model_fields.get(name)) for name in operation.positionals} | flags
    of_subjects = {name: one for resolve in resolvers.values() for name, one in _parameters(resolve).items()}
    parameters = {**generated, **of_subjects, **own, "json": _parameter("json", output.Json, False)}

    def command(**values: Any) -> None:
        given = {name: values[name] for name in generated if name not in own and values[name] not in (None, [])}
        if not is_remote():
            given |= {name: str(Path(given[name]).absolute()) for name in paths if name in given}
        for name, resolve in resolvers.items():
            given[name] = resolve(**{flag: values[flag] for flag in _parameters(resolve)})
        function(**{name: values[name] for name in own}, **given)

    command.__doc__ = " ".join(filter(None, [operation.description("CLI"), inspect.getdoc(function)]))
    keywords = [one.replace(kind=Parameter.KEYWORD_ONLY) for one in parameters.values()]
    command.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    command.__annotations__ = {name: one.annotation for name, one in parameters.items()}
    return command


class Group:
    """The commands that begin with some words. Each operation that declares one gets it, with no code here."""

    def __init__(self, words: str, *declarations: ModuleType, **subjects: Function) -> None:
        self.app = typer.Typer()  # for commands that are not one operation
        self._words, self._subjects = words, SUBJECT_FLAGS | subjects
        self._declared = [one for module in declarations for one in declared_in(module)]
        self._commands: dict[type[Arguments], Function] = {}
        self._presenters: dict[type[Arguments], Callable[[Reply], None]] = {}

    def command(self, kind: type[Arguments], **options: Any) -> Callable[[Function], Function]:
        """For a command that needs more than the call. The options are those of `command_for`."""

        def register(function: Function) -> Function:
            self._commands[kind] = command_for(kind, function, subjects=self._subjects, **options)
            return self._commands[kind]

        return register

    def configure(self, kind: type[Arguments], **options: Any) -> None:
        self.command(kind, **options)(lambda **given: self._call_and_show(kind, given))

    def shows(self, *kinds: type[Arguments]) -> Callable[[Presenter], Presenter]:
        """Say how these replies are printed. By default a list is a table, and anything else its fields."""

        def register(presenter: Presenter) -> Presenter:
            self._presenters |= dict.fromkeys(kinds, presenter)
            return presenter

        return register

    def table(
        self, kind: type[Arguments], columns: str, empty: str = "There are none.", most: int | None = None
    ) -> None:
        """For a list. With `most`, only its first rows are fetched."""

        def show(**given: Any) -> None:
            reply = call(kind, max_rows=most, **given)
            output.show(reply, lambda: output.table(reply[operation_of(kind).collection], columns.split(), empty))

        self.command(kind)(show)

    def confirms(self, kind: type[Arguments], word: str, **options: Any) -> None:
        """For an operation with no reply of its own. It prints the word, with what was named."""

        def confirm(**given: Any) -> None:
            call(kind, **given)
            output.show({word: given[operation_of(kind).positionals[0]]})

        self.command(kind, **options)(confirm)

    def build(self) -> typer.Typer:
        for operation in self._declared:
            group, _, name = operation.words.rpartition(" ")
            if group == self._words:
                if operation.arguments not in self._commands:
                    self.configure(operation.arguments)
                self.app.command(name)(self._commands[operation.arguments])
        self.app.registered_commands.sort(key=functools.partial(_place, [one.words for one in self._declared]))
        return self.app

    def _call_and_show(self, kind: type[Arguments], given: dict[str, Any]) -> None:
        reply = call(kind, **given)
        if kind in self._presenters:
            self._presenters[kind](reply)
        elif list(reply) == ["count", name := operation_of(kind).collection]:
            output.show(reply, lambda: output.table(reply[name], [*next(iter(reply[name]), {})], "There are none."))
        else:
            output.show(reply)


def _place(declared: Sequence[str], command: Any) -> int:
    """In --help, the declared commands come first, in their order."""
    return next((index for index, words in enumerate(declared) if words.endswith(f" {command.name}")), len(declared))


def _flag(name: str, field: FieldInfo, negatable: bool) -> Parameter:
    flag, forms, notes = as_flag(name), list(_forms(field.annotation)), [description_of(field)]
    if forms == [bool]:
        both = f"{flag}/--no-{flag[2:]}" if negatable or field.default is not False else flag
        return _parameter(name, Annotated[bool | None, typer.Option(both, help=field.description, show_default=False)])
    if repeats := _repeats(field):
        notes.append("Repeats.")
    if field.is_required():
        notes.append("[required]")
    elif not field.default_factory and field.default not in (None, "", [], {}):
        notes.append(f"[{field.default}]")
    metavar = "|".join(choices_of(field.annotation)) or "VALUE"
    option = typer.Option(flag, help=" ".join(filter(None, notes)), metavar=metavar, show_default=False)
    return _parameter(name, Annotated[list[str] | None, option] if repeats else Annotated[str | None, option])


def _positional(name: str, field: FieldInfo | None) -> Parameter:
    """Of an argument, or with no field of a subject."""
    argument = typer.Argument(help=field.description if field else None, show_default=False)
    if field and _repeats(field):
        return _parameter(name, Annotated[list[str] | None, argument])
    return _parameter(name, Annotated[str, argument], Parameter.empty)


def _parameter(name: str, annotation: Any, default: Any = None) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _parameters(function: Function) -> Mapping[str, Parameter]:
    return inspect.signature(function).parameters


def _repeats(field: FieldInfo) -> bool:
    return all(get_origin(form) in (list, dict) for form in _forms(field.annotation))


def _fits_a_flag(annotation: Any) -> bool:
    """A nested document does not."""
    nested = isinstance(annotation, type) and issubclass(annotation, Document)
    return not nested and all(map(_fits_a_flag, get_args(annotation)))


def _forms(annotation: Any) -> Iterator[Any]:
    """The types that a value may have, other than null."""
    if get_origin(annotation) in (Union, UnionType):
        yield from (form for one in get_args(annotation) for form in _forms(one))
    elif get_origin(annotation) is Annotated:
        yield from _forms(get_args(annotation)[0])
    elif annotation is not NoneType:
        yield annotation
