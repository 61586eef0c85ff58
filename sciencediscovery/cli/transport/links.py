"""On a laptop, a campaign's directory holds only a link to its records on the server."""

import json
from pathlib import Path

from apps.campaigns.setup import starter
from apps.errors import Conflict, NotFound
from apps.projects.storage import files
from apps.schemas import Arguments
from sciencediscovery.cli.transport.base import server_url

LINK = "remote.json"


class Link(Arguments, extra="ignore"):
    url: str  # for people. The server may be reached under other addresses too
    id: str
    repo: str
    request_id: str | None = None


def read(directory: Path) -> Link:
    if not (directory / LINK).is_file():
        message = f"{directory} has no {LINK}, so it is no campaign of {server_url()}. Name one with --id."
        raise NotFound("campaign_not_found", message)
    return Link.parse(files.read_json(directory / LINK))


def write(directory: Path, campaign_id: str, repo: Path, request_id: str | None) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    link = Link(url=server_url().rstrip("/"), id=campaign_id, repo=str(repo), request_id=request_id)
    (directory / LINK).write_text(json.dumps(link.plain(), indent=2))


def require_new(directory: Path, request_id: str | None) -> None:
    again = request_id and (directory / LINK).exists() and read(directory).request_id == request_id
    if not (again or starter.is_free(directory)):
        raise Conflict("directory_exists", f"{directory} exists already. A campaign needs a new directory.")
