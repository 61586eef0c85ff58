"""What the research commands need of a lab. They know only this, so another way to reach a lab is one more class."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from apps.campaigns.arguments import (
    AutoArguments,
    FinalArguments,
    KnowledgeArguments,
    ResumeArguments,
    RoundArguments,
    RunArguments,
    ScaffoldArguments,
    StartArguments,
)
from apps.errors import Unavailable
from sciencediscovery import startup

if TYPE_CHECKING:
    from sciencediscovery.cli.client import Client
    from sciencediscovery.cli.local_files import LocalFiles
    from sciencediscovery.cli.local_library import LocalLibrary
    from sciencediscovery.cli.local_packs import LocalPacks
    from sciencediscovery.cli.local_scopes import LocalScopes
    from sciencediscovery.cli.local_work import LocalWork
    from sciencediscovery.cli.remote_files import RemoteFiles
    from sciencediscovery.cli.remote_library import RemoteLibrary
    from sciencediscovery.cli.remote_packs import RemotePacks
    from sciencediscovery.cli.remote_scopes import RemoteScopes
    from sciencediscovery.cli.remote_work import RemoteWork

MOST_LISTED = 200
LINK = "remote.json"  # all that a campaign's directory holds on a laptop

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
    def knowledge(self, which: Which, arguments: KnowledgeArguments) -> Reply: ...
    def campaigns(self, session: str | None, state: str | None) -> Reply: ...
    def report(self, directory: Path) -> str: ...
    def auto(self, which: Which, arguments: AutoArguments) -> Reply: ...
    def export(self, which: Which) -> Reply: ...
    def download(self, which: Which, what: Literal["patch", "evidence"]) -> Iterator[bytes]: ...
    def keep_private(self, which: Which, export: Path) -> None: ...
    def run(self, arguments: RunArguments, wait: Progress | None) -> Reply: ...
    def run_status(self, run_id: str, wait: Progress | None = None) -> Reply: ...
    def is_up(self) -> bool: ...


def server_url() -> str:
    """Set on a computer that works with a lab's server elsewhere."""
    return os.environ.get("SCIENCEDISCOVERY_URL", "").strip()


def open_lab() -> Lab:
    if server_url():
        from sciencediscovery.cli.remote import RemoteLab

        return RemoteLab(_client())
    startup.prepare()
    from sciencediscovery.cli.local import LocalLab

    return LocalLab()


def open_work() -> "LocalWork | RemoteWork":
    if server_url():
        from sciencediscovery.cli.remote_work import RemoteWork

        return RemoteWork(_client())
    return open_local_work()


def open_local_work() -> "LocalWork":
    prepare_console()
    from sciencediscovery.cli.local_work import LocalWork

    return LocalWork()


def open_files(session: str | None) -> "LocalFiles | RemoteFiles":
    if server_url():
        from sciencediscovery.cli.remote_files import RemoteFiles

        return RemoteFiles(_client(), session)
    startup.prepare()
    from sciencediscovery.cli.local_files import LocalFiles

    return LocalFiles(session)


def open_library(project: str | None) -> "LocalLibrary | RemoteLibrary":
    if server_url():
        from sciencediscovery.cli.remote_library import RemoteLibrary

        return RemoteLibrary(_client(), project)
    startup.prepare()
    from sciencediscovery.cli.local_library import LocalLibrary

    return LocalLibrary(project)


def open_packs() -> "LocalPacks | RemotePacks":
    if server_url():
        from sciencediscovery.cli.remote_packs import RemotePacks

        return RemotePacks(_client())
    startup.prepare()
    from sciencediscovery.cli.local_packs import LocalPacks

    return LocalPacks()


def open_scopes() -> "LocalScopes | RemoteScopes":
    if server_url():
        from sciencediscovery.cli.remote_scopes import RemoteScopes

        return RemoteScopes(_client())
    startup.prepare()
    from sciencediscovery.cli.local_scopes import LocalScopes

    return LocalScopes()


def prepare_console() -> None:
    require_console()
    startup.prepare()


def require_console() -> None:
    if server_url():
        raise Unavailable(
            "remote_unsupported",
            "SCIENCEDISCOVERY_URL is set, but this command works only beside the server's data directory. "
            "Use that server's pages or its REST API, or unset the variable.",
        )


def _client() -> "Client":
    from sciencediscovery.cli.client import Client

    return Client(server_url())
