"""What both transports take and give."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from apps.api.declare import Operation
from apps.api.files import File
from apps.schemas import Arguments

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

    @abstractmethod
    def campaign_of_repo(self, folder: Path) -> str | None:
        """The id of the newest campaign of the repo that a folder lies in."""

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
