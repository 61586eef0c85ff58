"""The vocabulary in which operations are declared. Existing bridges fix these names and types."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, ConfigDict, Field, StrictInt, StrictStr, StringConstraints, model_validator
from pydantic.alias_generators import to_snake

from apps.schemas import Arguments

if TYPE_CHECKING:
    from apps.methods.contract.config import ScopeConfig

SCHEMA_VERSION = 1
INTERFACE_VERSION = 1  # of the shapes that are ours: `data`, and object arguments
MAX_REPLY_BYTES = 2**21
MAX_ARGUMENT_BYTES = 2**20
MAX_DEPTH = 32


def _max_utf16_units(most: int) -> AfterValidator:
    def check(text: str) -> str:
        if len(text.encode("utf-16-le")) > 2 * most:  # as JavaScript counts
            raise ValueError(f"must have at most {most:,} UTF-16 units")
        return text

    return AfterValidator(check)


Short = Annotated[StrictStr, StringConstraints(min_length=1, max_length=4000), _max_utf16_units(4000)]
Long = Annotated[StrictStr, StringConstraints(min_length=1, max_length=50_000), _max_utf16_units(50_000)]
Ids = Annotated[list[Short], Field(min_length=1, max_length=100)]
MaybeIds = Annotated[list[Short], Field(max_length=100)]
Name = Annotated[StrictStr, StringConstraints(min_length=1, max_length=100)]
RequestId = Annotated[StrictStr, StringConstraints(min_length=1, max_length=128), _max_utf16_units(128)]
DEPENDING = ("dependsOn", "dependencies", "deps", "requires", "needs", "after")  # a planner's guesses at the field
MemoryType = Literal["SPM", "TEM", "SKM"]


def _drop_description(schema: dict[str, Any]) -> None:
    schema.pop("description", None)  # the docstring is the tool's own description, so its schema need not repeat it


class Read(Arguments):
    """An operation's arguments. Each is required and in camelCase, and any other key is refused."""

    model_config = ConfigDict(validate_by_name=False, json_schema_extra=_drop_description)


class Write(Read):
    request_id: RequestId = Field(description="Yours, and new for each write. Sent again, it gives the first receipt.")
    expected_revision: Annotated[StrictInt, Field(ge=0, description="The `revision` that you last saw.")]


class Shape(Arguments):
    """An object argument. The fields that we read are checked, and any others are kept as they came."""

    model_config = ConfigDict(validate_by_name=False, extra="allow")
    instead: ClassVar[Mapping[str, str]] = {}  # what to send in place of a field that seems to have an effect

    @model_validator(mode="before")
    @classmethod
    def _refuse_near_misses(cls, given: Any) -> Any:
        """Refuse a near miss such as `depends_on`. Stock bridges hide these shapes, so agents guess their fields."""
        if isinstance(given, dict):
            known = {field.alias or name for name, field in cls.model_fields.items()}
            advice = {_normalised(name): use for name, use in [*cls.instead.items(), *zip(known, known, strict=True)]}
            for name, value in given.items():
                if value and name not in known and (use := advice.get(_normalised(name))):
                    raise ValueError(f"{name[:40]} would have no effect; use {use}")
        return given

    def as_sent(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)


def _normalised(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


class Mode(StrEnum):
    READ = "R"
    WRITE = "W"


@dataclass(frozen=True)
class Operation:
    """One operation of the task backend. Its arguments' class gives its name and, by its docstring, its purpose."""

    arguments: type[Read]
    module: str  # under apps.methods, with a handler of the operation's name. A string, so the bridge needs no Django
    actors: Sequence[str] | None = None  # None for every actor of the method

    @functools.cached_property
    def name(self) -> str:
        return to_snake(self.arguments.__name__)

    @property
    def purpose(self) -> str:
        return " ".join(str(self.arguments.__doc__).split())

    @property
    def mode(self) -> Mode:
        return Mode.WRITE if issubclass(self.arguments, Write) else Mode.READ

    def allows(self, actor: str) -> bool:
        return self.actors is None or actor in self.actors


@dataclass(frozen=True)
class Method:
    id: str
    title: str
    prefix: str  # of the variables that its workflows read
    actors: Sequence[str]
    operations: Sequence[Operation]
    config: type["ScopeConfig"]
    backend: str  # its subclass of backend.Backend, under apps.methods

    def operation(self, name: object) -> Operation | None:
        return next((operation for operation in self.operations if operation.name == name), None)

    def operations_of(self, actor: str) -> list[Operation]:
        return [operation for operation in self.operations if operation.allows(actor)]
