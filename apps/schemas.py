"""Typed records at the borders. One class gives the snake_case of the CLI and MCP, and the camelCase of REST."""

import difflib
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self, TypeVar, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetPydanticSchema,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic.alias_generators import to_camel, to_snake
from pydantic.fields import FieldInfo
from pydantic_core import core_schema

from apps.errors import Invalid

A = TypeVar("A", bound="Arguments")

MAX_SENT_FILES = 2000
ARTIFACT = "artifact:"  # begins an input that is a run's artifact, and no path
# Rewords pydantic's messages: "Input should be a number, unable to parse..." becomes "must be a number".
_PYDANTIC_WORDS = re.compile(r"^Value error, |^(\w+ should)\b|, unable to [^,]*$| after validation(?=, not)")
_UNION_BRANCH = re.compile(r"(function-\w+|list|dict)\[|constrained-")  # pydantic's names for the forms of a field


def storable(text: str) -> str:
    """For text from outside that must be kept: no database stores a NUL or a lone surrogate."""
    return text.encode(errors="replace").decode().replace("\0", "?")


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not contain a NUL character")
    return text


def _assignments(value: Any) -> Any:
    """NAME=VALUE entries, or a table whose values TOML may have read as numbers."""
    if isinstance(value, dict):
        return {name: str(item) if type(item) in (int, float) else item for name, item in value.items()}
    if not isinstance(entries := as_list(value), list):
        return value
    for entry in entries:
        if not isinstance(entry, str) or "=" not in entry:
            raise ValueError(f"{entry!r} must be written as NAME=VALUE")
    return dict(entry.split("=", 1) for entry in entries)


_NO_NUL = AfterValidator(without_nul)
# The length limit also makes pydantic refuse lone surrogates, which no database stores.
Text = Annotated[str, StringConstraints(max_length=20_000), _NO_NUL]
PathText = Annotated[Text, StringConstraints(min_length=1, max_length=2000)]
Line = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200), _NO_NUL]
VariableName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,99}$")]
Variables = Annotated[dict[VariableName, Text], Field(max_length=200), BeforeValidator(_assignments)]
InputName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.-]{1,100}$")]
Inputs = Annotated[dict[InputName, PathText], Field(max_length=100), BeforeValidator(_assignments)]


class Document(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        allow_inf_nan=False,
        defer_build=True,  # a CLI command builds only the few that it uses
    )

    @classmethod
    def from_row(cls, row: object, /, **derived: Any) -> Self:
        """Each required field that is not given is the row's attribute of the same name."""
        required = [name for name, field in cls.model_fields.items() if field.is_required() and name not in derived]
        return cls.model_validate({name: getattr(row, name) for name in required} | derived)

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def camel(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)

    def has_outcome(self) -> bool:
        """Of a reply about work that was just begun: whether it has the work's outcome already."""
        return False


class Arguments(Document):
    """What a caller sends. A misspelt key is an error, since ignoring it would silently change the request."""

    model_config = ConfigDict(extra="forbid")

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_not_one(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool):
            kind = cls.model_fields[str(info.field_name)].annotation
            if {int, float} & {kind, *get_args(kind)}:
                raise ValueError("must be a number")
        return value

    @classmethod
    def parse(cls, data: object, spell: Callable[[str], str] = str) -> Self:
        """Validate, and name what is wrong the way the caller's entry point spells it."""
        if not isinstance(data, Mapping):
            raise Invalid("invalid_arguments", "Send an object with named arguments.")
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            problems: dict[str, str] = {}
            for problem in error.errors()[:10]:
                problems.setdefault(*cls._explain(problem, spell))
        message = " ".join(f"{name}: {text}." if name else f"{text}." for name, text in problems.items())
        raise Invalid("invalid_arguments", message, fields=problems)

    def only(self, part: type[A]) -> A:
        """The fields that came from one of this class's bases."""
        return part.model_validate({name: getattr(self, name) for name in part.model_fields})

    @classmethod
    def _explain(cls, problem: Mapping[str, Any], spell: Callable[[str], str]) -> tuple[str, str]:
        where = [str(part)[:80] for part in problem["loc"] if not _UNION_BRANCH.match(str(part))]
        text = _PYDANTIC_WORDS.sub(lambda found: "must" if found[1] else "", problem["msg"])
        if problem["type"] == "missing":
            text = "required"
        elif problem["type"] == "extra_forbidden":
            near = difflib.get_close_matches(to_snake(where[-1]), cls.model_fields, n=1)
            text = f"not a known setting; did you mean {spell(near[0])}" if near else "not a known setting"
            return ".".join(where), text
        if where:
            where[0] = spell(to_snake(where[0]))
        return ".".join(where), text.format_map(_Spelling(spell)) if not where else text


class _Spelling(dict[str, str]):
    """Fills `{field_name}` in a message about several fields."""

    def __init__(self, spell: Callable[[str], str]) -> None:
        self.spell = spell

    def __missing__(self, name: str) -> str:
        return self.spell(name)


def choices_of(annotation: Any) -> tuple[str, ...]:
    """The words that a field allows, for an entry point that lists them."""
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return next(filter(None, map(choices_of, get_args(annotation))), ())


def _any_spelling(annotation: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
    def folded(word: object) -> str:
        return re.sub("[-_ ]", "", str(word).strip().lower()).replace("ise", "ize")

    choices = {folded(choice): choice for choice in choices_of(annotation)}
    return core_schema.no_info_before_validator_function(lambda v: choices.get(folded(v), v), handler(annotation))


# For a Literal: take a choice in any letter case, with any separator, and with -ise for -ize.
AnySpelling = GetPydanticSchema(_any_spelling)


def description_of(field: FieldInfo) -> str:
    """The field's own, or that of its type if the field is optional."""
    inner = (FieldInfo.from_annotation(form) for form in get_args(field.annotation) if get_origin(form) is Annotated)
    return field.description or next((one.description for one in inner if one.description), "")


def without_titles(schema: Any) -> Any:
    """They repeat the names, and every token of a schema is paid for in each of an agent's turns."""
    if isinstance(schema, dict):
        return {key: without_titles(value) for key, value in schema.items() if (key, type(value)) != ("title", str)}
    return [without_titles(item) for item in schema] if isinstance(schema, list) else schema
