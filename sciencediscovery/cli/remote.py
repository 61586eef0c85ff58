"""Campaigns on the server that SCIENCEDISCOVERY_URL names. It shares no files with us, so the code is uploaded."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from apps.campaigns import starter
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
from apps.campaigns.rules import declared
from apps.documents import Arguments
from apps.errors import Conflict, NotFound
from apps.ids import new_id
from apps.projects import files
from sciencediscovery import home
from sciencediscovery.cli import uploading
from sciencediscovery.cli.client import Client, part
from sciencediscovery.cli.lab import LINK, Progress, Reply, Which
from sciencediscovery.cli.remote_files import RemoteFiles


class Link(Arguments, extra="ignore"):
    url: str  # for people. The server may be reached under other addresses too
    id: str
    repo: str
    request_id: str | None = None


class RemoteLab:
    def __init__(self, client: Client) -> None:
        self._client = client

    def scaffold(self, arguments: ScaffoldArguments) -> Reply:
        return starter.write(home.BUNDLED, Path(arguments.directory).resolve()).plain()

    def start(self, arguments: StartArguments) -> Reply:
        repo, directory = Path(arguments.repo).resolve(), Path(str(arguments.directory)).resolve()
        protocol = Path(arguments.protocol).resolve() if arguments.protocol else None
        self._require_new(directory, arguments.request_id)
        declared.require_apart(directory, repo, protocol)
        workspace, include = (
            RemoteFiles(self._client, arguments.session),
            [declared.within(repo, name) for name in arguments.include],
        )
        hidden = {what: Path(path).resolve() for what in declared.HIDDEN if (path := getattr(arguments, what))}
        declared.require_hidden(hidden, repo, include, protocol)
        name = arguments.name or declared.name_after(directory, repo, repo.parent)
        with uploading.place_for(repo) as place, contextlib.ExitStack() as afterwards:
            there: dict[str, Any] = {"directory": None, "name": name, "include": include, "repo": f"{place}/repo"}
            uploading.mirror(workspace, repo, include, list(map(os.path.normpath, arguments.cache_dir)), there["repo"])
            if protocol:
                there["protocol"] = f"{place}/protocol"
                uploading.mirror(workspace, protocol, ["."], [], there["protocol"])
            for what, folder in hidden.items():
                there[what] = f"{place}/{what}"
                # Whoever has this token can read the workspace.
                afterwards.callback(uploading.clear, workspace, there[what])
                uploading.mirror(workspace, folder, ["."], [], there[what])
            if arguments.instructions:
                text = Path(arguments.instructions).resolve()
                there["instructions"] = f"{place}/instructions/{text.name}"
                uploading.mirror(workspace, text.parent, [text.name], [], f"{place}/instructions")
            reply = self._submit("campaigns", arguments, there)
            self._remember(directory, reply, repo, arguments.request_id)
        return reply

    def check(self, which: Which, wait: Progress | None) -> Reply:
        return self._follow(self._client.post(f"{self._route(which)}/check"), wait)

    def round(self, which: Which, arguments: RoundArguments, wait: Progress | None) -> Reply:
        route, known = self._route(which), self._link(which.directory).repo if which.directory else None
        campaign, source = self._client.get(route), arguments.candidate or known
        if arguments.patch is not None or not source:
            return self._follow(self._submit(f"{route}/rounds", arguments, {}), wait)
        workspace, root = RemoteFiles(self._client, campaign["session_id"]), Path(source).resolve()
        # Any candidate differs little from the repo, so it takes the place of the repo's copy.
        with uploading.place_for(Path(known) if known and Path(known).is_dir() else root) as place:
            there = f"{place}/repo"
            uploading.mirror(workspace, root, campaign["include"], campaign["cache_dirs"], there, is_candidate=True)
            reply = self._submit(f"{route}/rounds", arguments, {"candidate": there})
        return self._follow(reply, wait)

    def final(self, which: Which, arguments: FinalArguments, wait: Progress | None) -> Reply:
        return self._follow(self._submit(f"{self._route(which)}/final", arguments, {}), wait)

    def status(self, which: Which, wait: Progress | None) -> Reply:
        return self._follow(self._client.get(self._route(which)), wait)

    def recover(self, which: Which) -> Reply:
        return self._client.post(f"{self._route(which)}/recover")

    def resume(self, which: Which, arguments: ResumeArguments) -> Reply:
        return self._client.post(f"{self._route(which)}/resume", arguments.plain())

    def knowledge(self, which: Which, arguments: KnowledgeArguments) -> Reply:
        return self._client.post(f"{self._route(which)}/knowledge", arguments.plain(), repeatable=True)

    def campaigns(self, session: str | None, state: str | None) -> Reply:
        count, rows = self._client.rows("campaigns", session=session, state=state)
        return {"count": count, "campaigns": rows}

    def report(self, directory: Path) -> str:
        return self._client.text(f"{self._route(Which(directory))}/report")

    def auto(self, which: Which, arguments: AutoArguments) -> Reply:
        return self._submit(f"{self._route(which)}/auto", arguments, {})

    def export(self, which: Which) -> Reply:
        return self._client.get(f"{self._route(which)}/export")

    def download(self, which: Which, what: Literal["patch", "evidence"]) -> Iterator[bytes]:
        with self._client.stream("GET", f"{self._route(which)}/{what}") as response:
            yield from response.iter_bytes()

    def keep_private(self, which: Which, export: Path) -> None:
        """No job of the lab's runs on this computer."""

    def run(self, arguments: RunArguments, wait: Progress | None) -> Reply:
        return self.run_status(self._submit("runs", arguments, {})["id"], wait)

    def run_status(self, run_id: str, wait: Progress | None = None) -> Reply:
        reply = self._client.get(f"runs/{part(run_id)}")
        while wait and not reply["verdict"]:
            wait(reply["progress"].__str__)
            reply = self._client.get(f"runs/{part(run_id)}", waitSeconds=3)
        return reply

    def is_up(self) -> bool:
        return True

    def _require_new(self, directory: Path, request_id: str | None) -> None:
        again = request_id and (directory / LINK).exists() and self._link(directory).request_id == request_id
        if not (again or starter.is_free(directory)):
            raise Conflict("directory_exists", f"{directory} exists already. A campaign needs a new directory.")

    def _remember(self, directory: Path, campaign: Reply, repo: Path, request_id: str | None) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        link = Link(url=self._client.url, id=campaign["id"], repo=str(repo), request_id=request_id)
        (directory / LINK).write_text(json.dumps(link.plain(), indent=2))

    def _submit(self, route: str, arguments: Arguments, changes: dict[str, Any]) -> Reply:
        """With a request id, so that a lost reply can be asked for again."""
        body = {"request_id": new_id("req"), **arguments.model_dump(mode="json", exclude_defaults=True), **changes}
        return self._client.post(route, body, repeatable=True)

    def _follow(self, reply: Reply, wait: Progress | None) -> Reply:
        shown = reply["attempt_id"]
        while wait and reply["pending"] and reply["pending"]["attempt_id"] == shown:
            wait(reply["pending"]["progress"].__str__)
            reply = self._client.get(f"campaigns/{reply['id']}", waitSeconds=3)
        return reply

    def _route(self, which: Which) -> str:
        return f"campaigns/{part(self._link(which.directory).id if which.directory else str(which.id))}"

    def _link(self, directory: Path) -> Link:
        if not (directory / LINK).is_file():
            message = f"{directory} has no {LINK}, so it is no campaign of {self._client.url}. Name one with --id."
            raise NotFound("campaign_not_found", message)
        return Link.parse(files.read_json(directory / LINK))
