"""Rules about a campaign's folders and files. The CLI applies them too, before it uploads."""

import os
from collections.abc import Collection, Container, Iterable, Mapping
from pathlib import Path, PurePosixPath

from apps.errors import Invalid

UPLOADS = ".uploads"  # where in a workspace the CLI keeps its copies of a laptop's folders
CHECKOUT = "checkout"  # beside such a copy of a repo: checkout.json, and the history that steps are given
HIDDEN = ("holdout", "answers")  # the folders that a candidate's author must not see


def within(repo: Path, name: str) -> str:
    path = Path(os.path.normpath(repo / name))
    if not path.is_relative_to(repo):
        raise Invalid("invalid_path", f"The declared path {name} lies outside the repo {repo}.")
    return str(path.relative_to(repo))


def covers(folders: Container[str], path: str) -> bool:
    """Whether a relative path is one of these, or lies in one."""
    return path in folders or any(str(parent) in folders for parent in PurePosixPath(path).parents)


def still_there(root: Path, include: Collection[str]) -> list[str]:
    """The declared paths that exist, since a candidate may delete some. If none does, all, so that reading fails."""

    def is_there(name: str) -> bool:
        try:
            (root / name).lstat()
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        return True

    return list(filter(is_there, include)) or list(include)


def require_apart(path: Path, repo: Path, protocol: Path | None) -> None:
    for what, other in {"repo": repo, "protocol": protocol}.items():
        if other and path.is_relative_to(other):
            raise Invalid("invalid_path", f"The directory {path} must lie outside the {what} {other}.")


def require_hidden(hidden: Mapping[str, Path], repo: Path, include: list[str], protocol: Path | None) -> None:
    """Refuse a holdout or answers folder that overlaps what a candidate sees. `hidden` has them by those names."""
    for what, folder in hidden.items():
        seen = [*(repo / name for name in include), protocol, hidden.get("holdout") if what == "answers" else None]
        for shown in filter(None, seen):
            if folder.is_relative_to(shown) or shown.is_relative_to(folder):
                raise Invalid(
                    "invalid_path", f"The {what} {folder} must lie apart from {shown}, which a candidate sees."
                )


def shares_checkout(repo: Path, prefix: str, hidden: Iterable[Path]) -> bool:
    """Whether a hidden folder lies in the repo's checkout, whose history then names its files, with their hashes."""
    top = [repo, *repo.parents][prefix.count("/")]
    return any(folder.is_relative_to(top) for folder in hidden)


def require_no_input(what: str, folder: Path, inputs: list[str]) -> None:
    """Refuse a hidden folder that holds an input. It may lie within one, since the sandbox then masks it."""
    if shown := [path for path in inputs if Path(path).is_relative_to(folder)]:
        raise Invalid("invalid_path", f"The {what} {folder} must not hold the input {shown[0]}, which rounds see.")


def name_after(*folders: Path) -> str:
    """A default name for a campaign: the first folder name that is not generic."""
    telling = (folder.name for folder in folders if folder.name not in ("", "campaign", "repo", "project", "src"))
    return next(telling, "campaign")
