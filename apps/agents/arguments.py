"""What callers send about harnesses, profiles, settings and Tasks."""

import re
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, AnyHttpUrl, Field, StrictBool, StringConstraints, model_validator

from apps.agents.harnesses.interface import EXPERIMENT_SERVER, TASK_SERVER
from apps.agents.rules.conditions import Conditions
from apps.errors import Invalid
from apps.schemas import Arguments, Line, Text, without_nul

MAX_IDS = 1000
TOKENS_COUNTED = "Only tokens that the harness reports count. If it reports none, as an ACP agent may, limit its turns."

Name = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9-]*$", max_length=40)]
Variable = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=200)]
Header = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9-]+$", max_length=200)]
ModelName = Annotated[str, StringConstraints(max_length=200, pattern=r"^([\w\[][ -~]*)?$", strip_whitespace=True)]
Prose = Annotated[Text, StringConstraints(min_length=1, pattern=r"\S")]
Prompt = Annotated[str, StringConstraints(min_length=1, max_length=200_000, pattern=r"\S"), AfterValidator(without_nul)]
# Half a PathText: joined to a workspace or to a Task's directory, it must still fit its column.
ShortPath = Annotated[str, StringConstraints(min_length=1, max_length=1000), AfterValidator(without_nul)]
Ids = Annotated[list[Line], Field(min_length=1, max_length=MAX_IDS)]
Minutes = Annotated[int, Field(ge=5, le=60, description="Whole minutes between checks. At first, 5.")]
MaxTurns = Annotated[int, Field(ge=1, le=10**6)]
MaxTokens = Annotated[int, Field(ge=1, le=10**15, description=TOKENS_COUNTED)]
Markers = Annotated[
    list[Line], Field(max_length=20_000, description="Each `receipt_marker` that you were told to pass back.")
]


class HarnessArguments(Arguments):
    name: Name = Field(description="claude, codex, dsh, opencode, or a name of your own.")
    protocol: Literal["claude", "codex", "dsh", "opencode", "acp"] | None = Field(
        None, description="By default the name, if that is one."
    )
    command: Annotated[list[Text], Field(min_length=1, max_length=50)]
    environment: Annotated[dict[Variable, Text], Field(max_length=100)] | None = None
    config: Text = ""
    reads: Annotated[list[ShortPath], Field(max_length=20)] = []
    projects: list[Line] | None = Field(
        None, description="Those that may use it, by id. With none, the stored ones stay."
    )
    every_project: StrictBool | None = Field(None, description="Let every Project use it.")


class McpServer(Arguments):
    name: Name
    url: AnyHttpUrl | None = None
    headers: Annotated[dict[Header, Annotated[Text, StringConstraints(pattern=r"^[ -~]*$")]], Field(max_length=20)] = {}
    command: Annotated[list[Text], Field(max_length=50)] = []
    env: Annotated[dict[Variable, Text], Field(max_length=50)] = {}
    approve: StrictBool = Field(False, description="Let the agent call its tools. Nobody is there to ask.")

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        # Harnesses build a tool's name from its server's, and fold the punctuation as they do.
        if re.sub(r"\W", "", self.name).startswith((TASK_SERVER, EXPERIMENT_SERVER.replace("-", ""))):
            raise ValueError(f"the names {TASK_SERVER} and {EXPERIMENT_SERVER} are the server's own; choose another")
        if bool(self.url) == bool(self.command):
            raise ValueError("give either a url or a command")
        return self


class ProfileArguments(Arguments):
    name: Line
    harness: Name
    model: ModelName = Field("", description="By default the one in the settings, or the harness's own.")
    instructions: Text = Field("", description="Given at the start of each Task.")
    role: Literal["worker", "main", "leader"] = Field(
        "worker", description="Main and leader coordinate, and never get experiment tools."
    )
    resident: StrictBool = Field(
        False, description="Keep its process between turns. It wakes sooner, and holds memory."
    )
    file_scope: Literal["workspace", "compute", "yolo"] = Field(
        "workspace",
        description="Workspace is the Task's directory. Compute adds the granted folders. "
        "Yolo also lifts the harness's own limits.",
    )
    mcp_servers: Annotated[list[McpServer], Field(max_length=20)] = []
    experiment_mcp: StrictBool = Field(False, description="Give it the experiment tools.")
    max_turns: MaxTurns | None = None
    max_tokens: MaxTokens | None = None


class ProfileSet(Arguments):
    """What export gives, and import takes."""

    agents: Annotated[list[ProfileArguments], Field(max_length=200)]


class SettingsArguments(Arguments):
    """What is left out stays as it is. Null inherits again, and an empty value is a value."""

    model: ModelName | None = Field(None, description="For profiles that name none. Empty is the harness's own.")
    connectors: Annotated[list[McpServer], Field(max_length=20)] | None = None
    skills: Annotated[list[ShortPath], Field(max_length=20)] | None = Field(
        None, description="Folders with a SKILL.md, in the Session's workspace or a granted folder."
    )


class Work(Arguments):
    prompt: Prompt = Field(description="What the agent should do.")
    agent: Line = Field(description="A profile of the Project: its name or id.")
    title: Line | None = Field(None, description="By default, the start of the prompt.")
    directory: ShortPath | None = Field(None, description="Its working directory. By default a new, empty one.")
    runner: Line | None = Field(None, description="Where its experiments run.")
    group: Line | None = None
    depends_on: Annotated[list[Line], Field(max_length=200, description="Tasks that must complete first.")] = []
    max_turns: MaxTurns | None = None
    max_tokens: MaxTokens | None = None
    request_id: Line | None = Field(None, description="Send the same one again, and no second Task is made.")


class TaskArguments(Work):
    parent: Line | None = None


class StartArguments(Arguments):
    title: Line
    session_id: Line | None = Field(None, description="By default, your default Session.")
    directory: ShortPath | None = Field(None, description="On the server. By default a new, empty one.")
    group: Line | None = None
    runner: Line | None = None
    request_id: Line | None = None


class ResumeArguments(Arguments):
    message: Text = Field("", description="Given to the agent in its next turn.")


class ReopenArguments(Arguments):
    group: Line | None = Field(None, description="By default, the Project as a whole.")


class Echoing(Arguments):
    markers: Markers = []


class Deferral(Echoing):
    context: Annotated[
        Text, Field(max_length=8000, description="What you will need to go on. It comes back with the news.")
    ]
    check_interval_minutes: Minutes | None = None
    wake_on: Literal["any", "all", "first_failure"] | None = Field(None, description="As before; at first, any.")
    periodic_checks: bool | None = Field(None, description="As before; at first, or with a new interval, true.")
    wake_when: Conditions | None = Field(
        None, description="Also wake, once each, when an experiment's curves say so. Each has one test."
    )


class DeferArguments(Deferral):
    ids: Ids


class CompleteArguments(Echoing):
    summary: Prose


class FinishArguments(CompleteArguments):
    failed: bool = Field(False, description="The Task could not be done. Its successors stay blocked.")


class RouteArguments(Echoing):
    agent: Line = Field(description="A profile of the Project: its name or id.")
    instructions: Prose


class WaitArguments(Arguments):
    ids: Ids
    timeout_seconds: Annotated[float, Field(ge=0, description="A call waits for at most 20 s.")] = 20
    wake_on: Literal["any", "all", "first_failure"] = "any"


def variables(assignments: Iterable[str]) -> dict[str, str]:
    pairs = [assignment.partition("=") for assignment in assignments]
    if not all(equals for _, equals, _ in pairs):
        raise Invalid("invalid_arguments", "Give each variable as NAME=value.")
    return {name.strip(): value for name, _, value in pairs}
