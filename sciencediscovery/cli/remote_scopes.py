"""Scopes on the server that SCIENCEDISCOVERY_URL names. A configuration is uploaded with the files that it names."""

from pathlib import Path

from apps.errors import NotFound
from apps.methods import configuration
from apps.methods.arguments import CreateArguments, RollBackArguments
from apps.methods.contract import method_named
from sciencediscovery.cli import uploading
from sciencediscovery.cli.client import Client, part
from sciencediscovery.cli.lab import MOST_LISTED, Reply
from sciencediscovery.cli.remote_files import RemoteFiles


class RemoteScopes:
    def __init__(self, client: Client) -> None:
        self._client = client

    def create(self, arguments: CreateArguments) -> Reply:
        if not arguments.config:
            return self._client.post("scopes", arguments.plain())
        path = Path(arguments.config)
        _, named = configuration.read(method_named(arguments.method), path)
        with uploading.place_for(path.parent) as place:
            uploading.mirror(
                RemoteFiles(self._client, arguments.session), path.parent, [path.name, *named], [], f"{place}/scope"
            )
            return self._client.post("scopes", arguments.plain() | {"config": f"{place}/scope/{path.name}"})

    def scopes(self) -> Reply:
        count, rows = self._client.rows("scopes", MOST_LISTED)
        return {"count": count, "scopes": rows}

    def report(self, name: str) -> Reply:
        return self._client.get(self._route(name))

    def renew_tokens(self, name: str, *, shared: bool) -> Reply:
        return self._client.post(f"{self._route(name)}/tokens", {"sharedToken": shared})

    def cancel_job(self, name: str, job_id: str) -> Reply:
        return self._client.post(f"{self._route(name)}/jobs/{part(job_id)}/cancel")

    def roll_back(self, name: str, arguments: RollBackArguments) -> Reply:
        return self._client.post(f"{self._route(name)}/roll-back", arguments.plain())

    def _route(self, name: str) -> str:
        found = self._client.get("scopes", scopeId=name)["results"]
        if not found and not name.startswith("scp_"):
            raise NotFound("scope_not_found", f"You have no scope {name!r}.")
        return f"scopes/{found[0]['id'] if found else part(name)}"
