"""A Session's workspace, as a place to send files to and fetch them from."""

from typing import Any, cast

from apps.api.files import File
from apps.api.operations import files as ops
from apps.errors import Refusal
from apps.runners.daemon.wire import Comparison, Files, Listing, Parcel
from sciencediscovery.cli.transport import Reply, call, default_session, download


class Workspace:
    def __init__(self, session: str | None) -> None:
        self.session = session or default_session()["id"]

    def listing(self, path: str) -> Listing:
        return cast(Listing, call(ops.ListWorkspace, session=self.session, path=path))

    def compare(self, files: Files) -> Comparison:
        return cast(Comparison, call(ops.CompareWorkspace, session=self.session, files=files))

    def on_runner(self, runner: str, path: str) -> Reply:
        return call(ops.ListRunnerFiles, session=self.session, runner=runner, path=path)

    def receive(self, files: Files, parcel: Parcel, **more: list[str] | dict[str, str]) -> None:
        call(ops.UploadFiles, session=self.session, files=files, file=File("", *parcel), **more)

    def send(self, files: Files) -> Parcel:
        size = sum(size for _, _, size in files.values())
        return Parcel(size, download(ops.DownloadFiles, session=self.session, files=files))

    def sync(self, direction: str, given: dict[str, Any]) -> Reply:
        """Push to a Runner or pull from it, and wait for the end."""
        reply = call(ops.PushFiles if direction == "push" else ops.PullFiles, session=self.session, **given)
        while reply["state"] == "running":
            reply = call(ops.GetSync, sync=reply["id"], wait_seconds=20)
        if refusal := reply["refusal"]:
            raise Refusal(refusal["code"], refusal["error"], **refusal["details"])
        return reply
