"""How an operation is declared. This needs no Django, so the CLI can read the declarations on a laptop."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypedDict, TypeVar, Unpack

from pydantic.alias_generators import to_snake

from apps.api.subjects import SUBJECTS, Subject
from apps.schemas import Arguments

A = TypeVar("A", bound=Arguments)
Role = Literal["user", "viewer", "editor", "owner", "staff", "superuser"]
# A request that has this header gets the CLI's names: snake_case in the reply, and flags in a refusal.
CLI_HEADER = "ScienceDiscovery-CLI"
# A flag that repeats takes one value each time, and so is in the singular.
SHORT_FLAGS = {
    "inputs": "--input",
    "markers": "--marker",
    "outputs": "--output",
    "params": "--param",
    "projects": "--project",
    "task_id": "--task",
}


class Options(TypedDict, total=False):
    role: Role  # the least that it takes. By default viewer if it only reads, and otherwise editor
    administers: bool  # it hands out access, so a token must have `may_administer`
    status: int  # of a REST reply. A 202 becomes 200 once the result `has_outcome`
    tool: str  # the MCP group and tool: "campaigns/campaign_round"
    command: str  # the CLI's words, with positional arguments in capitals: "task pause TASK"
    page: bool  # a page's form can post it, or a link fetch its file, at the route without /api
    subject: str  # what the tool acts on, if that is not what the route names
    waits: float  # it takes `wait_seconds`. This is the tool's default; REST's is 0
    verdict: bool  # its reply may wait for a verdict. This stands for `waits`, `under_task` and, of a POST, a 202
    undescribed: type[Arguments]  # the tool lists these arguments by name only, since another tool explains them
    listed: tuple[str, ...]  # the tool lists only these of its own arguments, and takes the others all the same
    rows: int  # in one reply of the tool, if it gives a list of short ones
    under_task: bool  # the tool takes `task_id`
    outside_only: bool  # the tool is not for agents that we start
    read_only: bool  # by default, true of a GET
    idempotent: bool  # sending it twice does no harm, even with no request id
    destructive: bool  # it may end work, or replace or delete data
    unparsed: bool  # the handler completes `call.data`, and only then checks it
    media_type: str  # of a file that it gives, if that is text
    upload: Literal["form", "stream"]  # how a file comes with it


@dataclass(frozen=True)
class Operation:
    arguments: type[Arguments]
    method: str
    route: str  # below /api/, with each subject in angle brackets. Empty if it is only a tool
    options: Options

    @property
    def name(self) -> str:
        """Also that of its handler, and of its route for `reverse`."""
        return to_snake(self.arguments.__name__)

    @property
    def handler(self) -> str:
        return f"{self.arguments.__module__.replace('.operations.', '.handlers.')}.{self.name}"

    @property
    def subjects(self) -> dict[str, Subject]:
        return {name: SUBJECTS[name] for name in re.findall(r"<(\w+)>", self.route)}

    @property
    def tool_subjects(self) -> list[Subject]:
        return [SUBJECTS[self.options["subject"]]] if "subject" in self.options else list(self.subjects.values())

    @property
    def read_only(self) -> bool:
        return self.options.get("read_only", self.method == "GET")

    @property
    def role(self) -> Role:
        return self.options.get("role", "viewer" if self.read_only else "editor")

    @property
    def words(self) -> str:
        """Its CLI command, without the positional arguments."""
        return " ".join(word for word in self.options.get("command", "").split() if word.islower())

    @property
    def positionals(self) -> list[str]:
        return [word.lower() for word in self.options.get("command", "").split() if word.isupper()]

    def flag(self, name: str) -> str:
        """What the CLI calls an argument."""
        return name.upper() if name in self.positionals else as_flag(name)

    @property
    def collection(self) -> str:
        """What MCP and the CLI call the rows, if it gives a list."""
        return self.route.rpartition("/")[2].replace("-", "_")

    def description(self, entry_point: Literal["MCP", "REST", "CLI"]) -> str:
        """Its docstring. A paragraph that begins with `MCP:` or `REST:` is for that entry point alone."""
        paragraphs = (" ".join(part.split()) for part in inspect.cleandoc(self.arguments.__doc__ or "").split("\n\n"))
        own = (part.removeprefix(f"{entry_point}: ") for part in paragraphs)
        return " ".join(part for part in own if not part.startswith(("MCP: ", "REST: ")))


def operation(route: str = "", **options: Unpack[Options]) -> Callable[[type[A]], type[A]]:
    """Declare a class of arguments as an operation, such as `@operation("POST tasks/<task>/pause")`."""

    def declare(arguments: type[A]) -> type[A]:
        method, _, path = route.partition(" ")
        implied = Options(waits=20, under_task=True, status=202 if method == "POST" else 200)
        whole = implied | options if options.get("verdict") else options
        arguments.__operation__ = Operation(arguments, method, path, whole)  # type: ignore[attr-defined]
        return arguments

    return declare


def operation_of(arguments: type[Arguments]) -> Operation:
    found: Operation = vars(arguments)["__operation__"]
    return found


def as_flag(name: str) -> str:
    return SHORT_FLAGS.get(name) or "--" + name.replace("_", "-")
