"""Flags from a class of arguments, so that the CLI cannot drift from the other doors."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

from apps.documents import Arguments, choices_of

F = TypeVar("F", bound=Callable[..., None])


def spell(name: str) -> str:
    return "--" + name.replace("_", "-")


def sent(**flags: Any) -> dict[str, Any]:
    """Those that were given."""
    return {name: value for name, value in flags.items() if value is not None}


def flags_of(kind: type[Arguments], *, repeating: tuple[str, ...] = ()) -> Callable[[F], F]:
    """Replace a command's `**given` by one flag for each field. All come as text; the class checks them."""

    def flag(name: str, field: Any) -> inspect.Parameter:
        if field.annotation is bool:
            switch = typer.Option(spell(name), help=field.description, show_default=False)
            return inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[bool | None, switch]
            )
        shown = f" [{field.default}]" if not field.is_required() and field.default not in (None, "", [], {}) else ""
        note = " Repeats." if name in repeating else ""
        metavar = "|".join(choices_of(field.annotation)) or "VALUE"
        option = typer.Option(
            spell(name), help=f"{field.description}{note}{shown}", metavar=metavar, show_default=False
        )
        annotation = Annotated[list[str] | None, option] if name in repeating else Annotated[str | None, option]
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)

    def decorate(command: F) -> F:
        own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
        taken = {parameter.name for parameter in own}
        parameters = [*own, *(flag(name, field) for name, field in kind.model_fields.items() if name not in taken)]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate
