"""Commit files to a new branch, without touching the work tree or the index."""

import os
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

from apps.errors import Conflict, Invalid
from apps.projects.git.client import Git, GitFailed, as_input, names_in
from apps.projects.git.records import Checkout, Commit, File
from apps.projects.storage.snapshot_rules import LINK, relative_path

FALLBACK_NAME = "ScienceDiscovery"


def create(
    git: Git, folder: Path, checkout: Checkout, name: str, commits: Sequence[Commit], writes: Collection[Path] = ()
) -> str:
    """Make the commits on top of the checkout's, and give the last one's id. Asking twice makes one branch."""
    top = git.top_of(folder)
    if top is None or folder != top / checkout.prefix:
        raise Invalid("not_a_checkout", f"{folder} is not the folder {checkout.prefix or '.'} of a Git checkout.")
    ref = f"refs/heads/{name}"
    try:
        git(top, "check-ref-format", ref)
    except GitFailed:
        raise Invalid("invalid_branch", f"Git does not take {name!r} as the name of a branch.") from None
    if not git(top, "rev-parse", "-q", "--verify", f"{checkout.commit}^{{commit}}", exit_codes=(0, 1)):
        raise Invalid("ref_not_found", f"{top} lacks the baseline's commit {checkout.commit[:12]}. Fetch it.")
    existing = git.text(top, "rev-parse", "-q", "--verify", ref, exit_codes=(0, 1))
    head, identity = checkout.commit, _identity(git, top)
    for commit in commits:
        tree = _tree(git, top, checkout.prefix, head, commit, writes)
        if tree != git.text(top, "rev-parse", f"{head}^{{tree}}"):
            made = git(top, "commit-tree", tree, "-p", head, given=commit.message.encode(), env=identity, writes=writes)
            head = made.decode().strip()
    if not existing:
        git(top, "update-ref", "-m", "sciencediscovery export", ref, head, "", env=identity, writes=writes)
    elif _content(git, top, existing) != _content(git, top, head):
        raise Conflict("branch_exists", f"The branch {name} exists already, and holds other work. Name a new one.")
    return existing or head


def _tree(git: Git, top: Path, prefix: str, parent: str, commit: Commit, writes: Collection[Path]) -> str:
    """Stage the files from a scratch work tree, so that Git applies the repository's line-end rules and filters."""
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary).resolve()
        (scratch / "tree").mkdir()
        files = {prefix + relative_path(path): file for path, file in commit.files.items()}
        _write(scratch / "tree", {path: file for path, file in files.items() if file})
        env = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_WORK_TREE": f"{scratch}/tree"}

        def run(*arguments: str, given: bytes = b"") -> bytes:
            return git(top, *arguments, given=given, env=env, writes=[scratch, *writes])

        run("read-tree", parent)
        replaced = [f":(literal){prefix}{path}" for path in commit.replaces]
        old = names_in(run("ls-files", "-z", "--", *replaced)) if replaced else []
        gone = [path for path in [*old, *files] if not files.get(path)]
        run("update-index", "--force-remove", "-z", "--stdin", given=as_input(gone))
        run("update-index", "--add", "-z", "--stdin", given=as_input([path for path, file in files.items() if file]))
        return run("write-tree").decode().strip()


def _write(folder: Path, files: dict[str, File]) -> None:
    for path in files:  # the folders first, so that nothing is written through a link
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
    for path, file in files.items():
        if file.mode == LINK:
            (folder / path).symlink_to(os.fsdecode(file.content))
        else:
            (folder / path).write_bytes(file.content)
            (folder / path).chmod(file.mode & 0o777)


def _identity(git: Git, top: Path) -> dict[str, str]:
    """The variables that name a committer, where the user's settings name none."""
    if git(top, "var", "GIT_COMMITTER_IDENT", exit_codes=(0, 128)):
        return {}
    parts = {"NAME": FALLBACK_NAME, "EMAIL": ""}
    return {f"GIT_{role}_{part}": value for role in ("AUTHOR", "COMMITTER") for part, value in parts.items()}


def _content(git: Git, top: Path, commit: str) -> tuple[bytes, bytes]:
    """A commit's tree and message."""
    headers, _, message = git(top, "cat-file", "commit", commit).partition(b"\n\n")
    return headers.splitlines()[0], message
