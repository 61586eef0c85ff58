"""How a command reaches its lab: in this process, or over HTTP when SCIENCEDISCOVERY_URL names a server."""

import functools
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from apps.api.declare import Operation, operation_of
from apps.api.files import File
from apps.schemas import Arguments
from sciencediscovery import startup

Reply = dict[str, Any]
Progress = Callable[[str], None]


@dataclass(frozen=True)
class Request:
    operation: Operation
    ids: dict[str, Any]  # of its subjects
    arguments: Arguments | dict[str, Any]  # a dict if the handler completes them
    wait_seconds: float = 0
    file: File | None = None
    max_rows: int | None = None
    progress: Progress = lambda line: None


class Transport(ABC):
    @abstractmethod
    def call(self, request: Request) -> Reply:
        """A list comes whole, or up to `max_rows`, as its `count` and its rows under their own name."""

    @abstractmethod
    def download(self, request: Request) -> Iterator[bytes]: ...

    @abstractmethod
    def campaign_in(self, directory: Path) -> str:
        """The id of the campaign whose directory this is."""

    def has_server(self) -> bool:
        return True

    def drive(self, attempt_id: str, progress: Progress | None) -> None:  # noqa: B027 - a server does it by itself
        """If no server will, see an attempt through: here, or with no `progress` in the background."""

    def keep_private(self, campaign_id: str, export: Path) -> None:  # noqa: B027 - no job runs on a laptop
        """Keep a file that is about to be written from other Projects' work."""


def server_url() -> str:
    return os.environ.get("SCIENCEDISCOVERY_URL", "").strip()


def is_remote() -> bool:
    return bool(server_url())


@functools.cache
def transport() -> Transport:
    if is_remote():
        from sciencediscovery.cli.transport.http import HttpTransport

        return HttpTransport(server_url())
    startup.prepare()
    from sciencediscovery.cli.transport.local import LocalTransport

    return LocalTransport()


def call(kind: type[Arguments], /, **given: Any) -> Reply:
    """Takes the subjects' ids, the arguments, and the optional fields of a Request."""
    request = _request(kind, given)
    return transport().call(request)


def download(kind: type[Arguments], /, **given: Any) -> Iterator[bytes]:
    """A refusal is raised here, before the caller has overwritten anything."""
    request = _request(kind, given)
    chunks = transport().download(request)
    return itertools.chain([next(chunks, b"")], chunks)


def default_session() -> Reply:
    from apps.api.operations.projects import OpenDefaultSession

    return call(OpenDefaultSession)


def sent(**flags: Any) -> dict[str, Any]:
    """Those that were given."""
    return {name: value for name, value in flags.items() if value is not None}


def _request(kind: type[Arguments], given: dict[str, Any]) -> Request:
    operation = operation_of(kind)
    ids = {name: given.pop(name) for name in operation.subjects}
    extras = given.keys() & {"wait_seconds", "file", "max_rows", "progress"} - kind.model_fields.keys()
    options = {name: given.pop(name) for name in extras}
    return Request(
        operation, ids, given if "unparsed" in operation.options else kind.parse(given, operation.flag), **options
    )
