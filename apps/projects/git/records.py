"""What is stored and sent about a checkout, and about the commits to make in it."""

from typing import Annotated

from pydantic import AfterValidator, Base64Bytes, StringConstraints

from apps.projects.storage.snapshot_rules import relative_path
from apps.schemas import Arguments, Document, Text


class Checkout(Arguments, extra="ignore"):
    """A folder's place in its Git checkout. The paths start at that folder. A laptop sends one, so it is checked."""

    commit: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{40,64}$")]
    # The folder's path from the checkout's top, with a closing slash. It is empty at the top.
    prefix: Annotated[Text, AfterValidator(lambda path: path and f"{relative_path(path)}/")]
    uncommitted: list[Text]  # the files and folders that differ from the commit
    submodules: list[Text]
    ignore_rules: list[Text]


class File(Document):
    content: Base64Bytes
    mode: int


class Commit(Document):
    message: str
    files: dict[str, File | None]  # None deletes
    replaces: list[str] = []  # paths below which the commit has only `files`
