"""The only way to a Runner. The server never touches a Runner's files, so a remote one is one more Transport."""

import sys
from typing import IO, Protocol

from django.conf import settings

from apps.errors import NotFound, Unavailable
from apps.runners.daemon.wire import Block, Fingerprint, Machine, Status

LOCAL = "local"


class Transport(Protocol):
    """See daemon/runner.py. A call that fails on the Runner raises OSError."""

    def probe(self) -> Machine: ...
    def missing_blobs(self, hashes: list[str]) -> list[str]: ...
    def put_blob(self, sha256: str, content: IO[bytes]) -> None: ...
    def start(self, execution_id: str, block: Block) -> None: ...
    def status(self, execution_id: str, after: int = 0) -> Status: ...
    def read(self, execution_id: str, index: int, name: str) -> bytes: ...
    def cancel(self, execution_id: str) -> None: ...
    def verify(self, stage: str) -> list[str]: ...
    def discard(self, stage: str, execution_ids: list[str]) -> None: ...
    def fingerprint(self, path: str, known: Fingerprint | None = None) -> Fingerprint: ...


def connect(runner: str) -> Transport:
    from apps.runners.daemon.runner import Runner

    if runner != LOCAL:
        raise NotFound("runner_not_found", f"There is no Runner named {runner!r}. The only one is {LOCAL!r}.")
    if sys.platform != "linux":
        raise Unavailable("runner_unsupported", "The local Runner needs Linux. Use a Linux machine, VM or WSL.")
    # The two stores have one layout, so the local Runner needs no second copy of anything.
    return Runner(str(settings.HOME / "runner"), str(settings.EVIDENCE_ROOT))
