"""What the research commands need of a lab. They know only this, so another way to reach a lab is one more class."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from apps.campaigns.arguments import FinalArguments, ResumeArguments, RoundArguments, ScaffoldArguments, StartArguments
from apps.errors import Unavailable
from sciencediscovery import startup

if TYPE_CHECKING:
    from sciencediscovery.cli.local_work import LocalWork

Reply = dict[str, Any]
Progress = Callable[[Callable[[], str]], None]


@dataclass(frozen=True)
class Which:
    """A campaign, by its directory or by its id."""

    directory: Path | None = None
    id: str | None = None


class Lab(Protocol):
    def scaffold(self, arguments: ScaffoldArguments) -> Reply: ...
    def start(self, arguments: StartArguments) -> Reply: ...
    def check(self, which: Which, wait: Progress | None) -> Reply: ...
    def round(self, which: Which, arguments: RoundArguments, wait: Progress | None) -> Reply: ...
    def final(self, which: Which, arguments: FinalArguments, wait: Progress | None) -> Reply: ...
    def status(self, which: Which, wait: Progress | None) -> Reply: ...
    def recover(self, which: Which) -> Reply: ...
    def resume(self, which: Which, arguments: ResumeArguments) -> Reply: ...
    def campaigns(self, session: str | None, state: str | None) -> Reply: ...
    def report(self, directory: Path) -> str: ...


def open_lab() -> Lab:
    _prepare()
    from sciencediscovery.cli.local import LocalLab

    return LocalLab()


def open_work() -> "LocalWork":
    _prepare()
    from sciencediscovery.cli.local_work import LocalWork

    return LocalWork()


def _prepare() -> None:
    if os.environ.get("SCIENCEDISCOVERY_URL"):
        raise Unavailable(
            "remote_unsupported",
            "SCIENCEDISCOVERY_URL is set, but this release's CLI works only beside its data directory. "
            "Unset it, or use that server's REST API or MCP tools.",
        )
    startup.prepare()
