"""The driver interface: what a harness's driver is given, and the events that it reports."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from apps.agents.harnesses.pipe import Pipe

TASK_SERVER = "sciencediscovery"
EXPERIMENT_SERVER = "scienceevolve-sii"
OUR_SERVERS = (TASK_SERVER, EXPERIMENT_SERVER)
BUSY = (429, 529)  # the HTTP statuses with which a model's API asks to retry later


@dataclass(frozen=True)
class Server:
    """An MCP server, at a `url` or started by a `command`. Its tools may be called without asking."""

    name: str
    url: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    command: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Launch:
    config: str
    model: str
    home: Path
    directory: str
    private: Path  # for our files with credentials in them; this Task can read it, and no Task can write it
    servers: Sequence[Server]
    roots: Sequence[str]  # the folders besides its directory that it may read
    writable: Sequence[str]  # those of them that it may also change, which Skills are not
    unrestricted: bool  # the file scope is yolo
    sandboxed: bool  # it runs in our sandbox, so the harness should switch its own off
    resident: bool
    conversation: str  # empty for a new one
    position: int | None
    spawn: Callable[[Sequence[str], Mapping[str, str]], Pipe]  # starts it, given extra arguments and variables


@dataclass(frozen=True)
class Opened:
    """The harness has opened or resumed this conversation."""

    conversation: str


@dataclass(frozen=True)
class Heard:
    """The harness shows that this user message is in the conversation."""

    source: Literal["native_event", "native_session_history"]
    conversation: str
    text: str
    place: dict[str, Any]


@dataclass(frozen=True)
class Called:
    """A tool call has ended."""

    conversation: str
    server: str  # empty unless it is one of ours
    tool: str
    call_id: str
    arguments: Any
    text: str
    failed: bool
    native_id: bool = True  # whether the harness would send this same id to the MCP server


@dataclass(frozen=True)
class Said:
    text: str


@dataclass(frozen=True)
class Used:
    """Token usage. The input tokens include the cached ones."""

    input_tokens: int
    cached_tokens: int
    output_tokens: int
    cumulative: bool = False  # over the whole conversation


@dataclass(frozen=True)
class Reached:
    """The conversation's last sequence number."""

    position: int


Event = Opened | Heard | Called | Said | Used | Reached


class TurnFailed(Exception):
    pass


class RateLimited(TurnFailed):
    pass


class ConversationLost(TurnFailed):
    """The harness does not have the conversation that it was asked for."""


class Driver(ABC):
    json_config: ClassVar[type | None] = None  # dict or list, if the harness takes its settings as JSON
    opened = False  # whether the process has been through its protocol's handshake

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.conversation = launch.conversation
        self.pipe = self.start()

    @abstractmethod
    def start(self) -> Pipe: ...

    @abstractmethod
    def turn(self, text: str) -> Iterator[Event]:
        """Send one message, and report until the agent stops. Raises TurnFailed unless the turn ended well."""

    @classmethod
    def read_config(cls, text: str) -> Any:
        """Parse the settings that staff gave the harness. Raises ValueError."""
        if not text.strip():
            return cls.json_config() if cls.json_config else None
        if cls.json_config is None:
            raise ValueError("this kind of harness takes none; use its arguments and variables")
        if not isinstance(config := json.loads(text), cls.json_config):
            raise ValueError(f"it must be a JSON {'list' if cls.json_config is list else 'object'}")
        return config


def split_tool(name: str, prefix: str, separator: str) -> tuple[str, str]:
    """Split a harness's tool name into one of our servers and its tool. Any other tool keeps its whole name."""
    for server in OUR_SERVERS:
        if name.startswith(start := f"{prefix}{server}{separator}"):
            return server, name.removeprefix(start)
    return "", name


def text_of(content: Any) -> str:
    """The text of a message's content, which is a string or a list of blocks."""
    if isinstance(content, list):
        return "\n".join(block["text"] for block in content if isinstance(block.get("text"), str))
    return content if isinstance(content, str) else ""
