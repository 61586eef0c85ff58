"""A Session's workspace on a server elsewhere."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from typing import Any, cast

from apps.errors import Refusal
from apps.runners.daemon.wire import Comparison, Files, Listing, Parcel
from sciencediscovery.cli.client import Client
from sciencediscovery.cli.lab import Reply


class RemoteFiles:
    def __init__(self, client: Client, session: str | None) -> None:
        self._client, self.session = client, client.session(session)["id"]
        self._route = f"sessions/{self.session}/workspace"

    def listing(self, path: str) -> Listing:
        reply = self._client.get(self._route, path=path)
        return Listing(files=reply["files"], skipped=reply["skipped"])

    def compare(self, files: Files) -> Comparison:
        reply = self._client.post(f"{self._route}/compare", {"files": files}, repeatable=True)
        return cast(Comparison, reply)

    def on_runner(self, runner: str, path: str) -> Reply:
        return self._client.get(f"sessions/{self.session}/runner-files", runner=runner, path=path)

    def receive(self, files: Files, parcel: Parcel, **lists: list[str]) -> None:
        line = json.dumps({"files": files, **lists}).encode() + b"\n"
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(len(line) + parcel.size)}
        content = itertools.chain([line], parcel.chunks)
        self._client.once("POST", f"{self._route}/upload", content=content, headers=headers)

    @contextlib.contextmanager
    def send(self, files: Files) -> Iterator[Parcel]:
        with self._client.stream("POST", f"{self._route}/download", json={"files": files}) as response:
            yield Parcel(sum(size for _, _, size in files.values()), response.iter_bytes())

    def sync(self, direction: str, given: dict[str, Any]) -> Reply:
        reply = self._client.post(f"sessions/{self.session}/{direction}", given)
        while reply["state"] == "running":
            reply = self._client.get(f"syncs/{reply['id']}", waitSeconds=20)
        if refusal := reply["refusal"]:
            raise Refusal(refusal["code"], refusal["error"], **refusal["details"])
        return reply
