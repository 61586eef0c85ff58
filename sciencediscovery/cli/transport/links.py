"""On a laptop, a campaign's directory holds only a link to its records on the server."""

import hashlib
import json
import os
from pathlib import Path

import platformdirs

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


def write(directory: Path | None, campaign_id: str, repo: Path, request_id: str | None) -> None:
    """Also note the campaign as the repo's newest, for commands that are run there."""
    link = Link(url=server_url().rstrip("/"), id=campaign_id, repo=str(repo), request_id=request_id)
    for folder in filter(None, [directory, _notes_on(repo)]):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / LINK).write_text(json.dumps(link.plain(), indent=2))


def of_repo(folder: Path) -> Link | None:
    """The link to the newest campaign of the repo that a folder lies in."""
    noted = (_notes_on(repo) for repo in (folder, *folder.parents))
    return next((read(place) for place in noted if (place / LINK).is_file()), None)


def repo_of(campaign_id: str, directory: Path | None) -> Path | None:
    """A campaign's repo on this computer, if its directory or the current folder tells."""
    link = read(directory) if directory else of_repo(Path.cwd())
    return Path(link.repo) if link and link.id == campaign_id else None


def require_new(directory: Path, request_id: str | None) -> None:
    again = request_id and (directory / LINK).exists() and read(directory).request_id == request_id
    if not (again or starter.is_free(directory)):
        raise Conflict("directory_exists", f"{directory} exists already. A campaign needs a new directory.")


def _notes_on(repo: Path) -> Path:
    key = hashlib.sha256(os.fsencode(f"{server_url().rstrip('/')} {repo}")).hexdigest()[:16]
    return platformdirs.user_state_path("sciencediscovery") / "repos" / key
