"""What callers send about Projects, Sessions and their files."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AnyHttpUrl, Field, UrlConstraints

from apps.runners.daemon.filesystem.transfer import MAX_FILES
from apps.schemas import MAX_SENT_FILES, AnySpelling, Arguments, Line, PathText

Files = Annotated[dict[str, str], Field(max_length=MAX_SENT_FILES)]
Entry = tuple[
    Annotated[str, Field(pattern="^[0-9a-f]{64}$")],
    Annotated[int, Field(ge=0, le=0o777)],
    Annotated[int, Field(ge=0, le=2**50)],
]
HostIds = Annotated[list[Line], Field(max_length=1000)]


class ProjectChanges(Arguments):
    """What is left out stays as it is."""

    name: Line | None = None
    remote_runner_host_ids: HostIds | None = Field(None, description="The machines that its Sessions start with.")


class ProjectArguments(ProjectChanges):
    name: Line


class SessionChanges(Arguments):
    """What is left out stays as it is."""

    title: Line | None = None
    remote_runner_host_ids: HostIds | None = Field(
        None, description="A list replaces the Project's, and null follows the Project."
    )


class SessionArguments(SessionChanges):
    title: Line


class SyncArguments(Arguments):
    runner: Line = Field(description="The remote Runner's name or id.")
    paths: Annotated[list[PathText], Field(min_length=1, max_length=100)] = Field(
        ["."], description="Files or folders, by their paths on the server. Each has one place on the Runner."
    )
    overwrite: bool = Field(False, description="Replace files that differ. Otherwise one of those stops it all.")


class PushArguments(SyncArguments):
    only_files: Annotated[list[PathText], Field(max_length=MAX_FILES)] | None = Field(
        None, description="Send just these files of the workspace, and nothing else that `paths` holds."
    )


class MemberArguments(Arguments):
    user: Line
    role: Annotated[Literal["viewer", "editor", "owner"], AnySpelling]


class FilesArguments(Arguments):
    files: Files


def _public_git_url(url: str) -> str:
    if re.match(r"\w+://[^/]*@", url := url.strip()):
        raise ValueError("must hold no user or password, which every member could read. Upload a private repository")
    if not re.fullmatch(r"(https|git)://[A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]+)?/[!-~]*", url):
        raise ValueError("must begin with https:// or git://, name a repository, and hold no spaces")
    return url


class CloneArguments(Arguments):
    url: Annotated[PathText, AfterValidator(_public_git_url)] = Field(description="It begins with https:// or git://.")
    branch: Line | None = Field(None, description="A branch or a tag. By default, the repository's own.")
    folder: PathText = Field(".", description="The workspace's folder to put it in.")
    name: Line | None = Field(None, description="Of the new folder. By default, the repository's.")


class WebhookArguments(Arguments):
    url: Annotated[AnyHttpUrl, UrlConstraints(max_length=2000)]


class FileSet(Arguments):
    files: Annotated[dict[PathText, Entry], Field(max_length=MAX_FILES)] = Field(
        description="Each path's SHA-256, permission bits and size."
    )

    def as_files(self) -> dict[str, list[Any]]:
        return {name: list(entry) for name, entry in self.files.items()}


class Upload(FileSet):
    remove: Annotated[list[PathText], Field(max_length=MAX_FILES)] = []
    keep: Annotated[list[PathText], Field(max_length=MAX_FILES)] = []
    folders: Annotated[list[PathText], Field(max_length=MAX_FILES)] = []
    links: Annotated[dict[PathText, PathText], Field(max_length=MAX_FILES)] = {}
