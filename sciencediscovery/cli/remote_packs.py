"""Task packs and dispatch jobs on the server that SCIENCEDISCOVERY_URL names."""

import os
from pathlib import Path

from apps.benchmarks.arguments import (
    BindArguments,
    PackRunArguments,
    PrepareArguments,
    RecordArguments,
    SessionArguments,
    ShowArguments,
)
from apps.campaigns import starter
from apps.campaigns.rules import declared
from apps.projects import overwriting
from apps.runners.daemon import transfer
from sciencediscovery.cli import uploading
from sciencediscovery.cli.client import part
from sciencediscovery.cli.lab import LINK, Progress, Reply
from sciencediscovery.cli.remote import RemoteLab
from sciencediscovery.cli.remote_files import RemoteFiles


class RemotePacks(RemoteLab):
    def catalogue(self) -> Reply:
        return self._client.get("benchmarks")

    def show(self, arguments: ShowArguments) -> Reply:
        where = arguments.model_dump(include={"session", "runner", "python", "environment"})
        return self._client.get(f"benchmarks/{part(arguments.pack)}", **where)

    def run_pack(self, arguments: PackRunArguments, wait: Progress | None) -> Reply:
        if not arguments.candidate:
            return self.run_status(self._submit("benchmark-runs", arguments, {})["id"], wait)
        root, files = Path(arguments.candidate).resolve(), self.show(arguments)["candidate_files"]
        with uploading.place_for(root) as place:
            uploading.mirror(RemoteFiles(self._client, arguments.session), root, files, [], f"{place}/repo")
            reply = self._submit("benchmark-runs", arguments, {"candidate": f"{place}/repo"})
        return self.run_status(reply["id"], wait)

    def start_pack(self, arguments: SessionArguments) -> Reply:
        """The folder to work in is here. It is filled from one that the server makes."""
        directory = Path(str(arguments.directory)).resolve()
        repo = Path(arguments.candidate or f"{directory}-candidate").resolve()
        self._require_new(directory, arguments.request_id or arguments.job)
        declared.require_apart(directory, repo, None)
        if not (arguments.candidate or (directory / LINK).exists()):
            starter.require_no_earlier_work(repo)
        repo.mkdir(parents=True, exist_ok=True)
        with uploading.place_for(repo) as place:
            there = f"{place}/{part(arguments.pack)}"
            reply = self._submit("benchmark-campaigns", arguments, {"directory": None, "candidate": there})
            self._remember(directory, reply, repo, arguments.request_id or arguments.job)
            workspace = RemoteFiles(self._client, reply["session_id"])
            listed = {
                name.removeprefix(f"{there}/"): entry for name, entry in workspace.listing(there)["files"].items()
            }
            if lacking := {name: entry for name, entry in listed.items() if not os.path.lexists(repo / name)}:
                with workspace.send({f"{there}/{name}": entry for name, entry in lacking.items()}) as parcel:
                    overwriting.require_whole(transfer.receive(str(repo), lacking, parcel, list(lacking)))
            uploading.clear(workspace, there)  # or a later start would be given these, and not its own baseline
        return reply | {"repo": str(repo)}

    def change_folders(self, path: str, *, remove: bool) -> Reply:
        if remove:
            return self._client.once("DELETE", "benchmark-folders", params={"path": path})
        return self._client.post("benchmark-folders", {"path": path}, repeatable=True)

    def prepare(self, arguments: PrepareArguments) -> Reply:
        return self._submit("dispatch-jobs", arguments, {})

    def dispatch(self, job_id: str) -> Reply:
        return self._client.post(f"dispatch-jobs/{part(job_id)}/dispatch")

    def bind(self, job_id: str, arguments: BindArguments) -> Reply:
        return self._client.post(f"dispatch-jobs/{part(job_id)}/bind", arguments.plain(), repeatable=True)

    def record(self, job_id: str, arguments: RecordArguments) -> Reply:
        return self._client.post(f"dispatch-jobs/{part(job_id)}/records", arguments.plain(), repeatable=True)

    def job(self, job_id: str) -> Reply:
        return self._client.get(f"dispatch-jobs/{part(job_id)}")
