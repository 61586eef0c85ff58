"""A Session's workspace in this machine's data directory."""

import contextlib
from collections.abc import Iterator
from typing import Any

from apps.accounts.users import console_caller
from apps.projects import locations, organise, sync, uploads
from apps.projects.documents import PushArguments, SyncRecord, Upload
from apps.projects.models import Sync
from apps.runners import supervise
from apps.runners.daemon.wire import Comparison, Files, Listing, Parcel
from sciencediscovery.cli.flags import spell
from sciencediscovery.cli.lab import Reply


class LocalFiles:
    def __init__(self, session: str | None) -> None:
        self._caller = console_caller()
        self._session = organise.named_session(self._caller, session)

    def listing(self, path: str) -> Listing:
        return uploads.listing(self._session, path)

    def compare(self, files: Files) -> Comparison:
        return uploads.compare(self._session, files)

    def receive(self, files: Files, parcel: Parcel, **lists: list[str]) -> None:
        uploads.receive(self._caller, self._session, Upload.parse({"files": files, **lists}), parcel)

    def on_runner(self, runner: str, path: str) -> Reply:
        return locations.files_on(self._caller, self._session, runner, path).plain()

    @contextlib.contextmanager
    def send(self, files: Files) -> Iterator[Parcel]:
        yield uploads.send(self._session, files)

    def sync(self, direction: str, given: dict[str, Any]) -> Reply:
        begun = sync.begin(self._caller, self._session, direction, PushArguments.parse(given, spell))
        while sync.outcome(begun).state == Sync.State.RUNNING:
            if not supervise.is_running():
                sync.carry_out(begun.id)
        return SyncRecord.of(begun).plain()
