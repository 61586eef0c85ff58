"""Which files of a folder Git would commit, whether or not the folder is in a checkout."""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from apps.projects.git.client import Git, ScratchGit, as_input, names_in
from apps.runners.daemon.filesystem import safe_paths

MAX_RULES_BYTES = 2**17


class View:
    """The files of one work tree that are tracked or not ignored. A submodule or a nested checkout is one entry."""

    def __init__(self, git: Git, folder: Path, names: Collection[str] = (".",), rules: Sequence[str] = ()) -> None:
        """`rules` are ignore rules besides the folder's own."""
        self._git, self._folder, self._rules = git if git.top_of(folder) else None, folder, rules
        pathspecs = [f":(literal){name}" for name in names]
        listed = self._run("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *pathspecs)
        self.entries = {name.removesuffix("/") for name in listed}

    def ignored(self, folders: Collection[str]) -> set[str]:
        asked = as_input([f"./{name}/" for name in folders])
        return {name[2:-1] for name in self._run("check-ignore", "-z", "--stdin", "--no-index", given=asked)}

    def _run(self, *arguments: str, given: bytes = b"") -> list[str]:
        with tempfile.TemporaryDirectory() as temporary:
            scratch, options = Path(temporary).resolve(), []
            if self._rules:
                (scratch / "rules").write_text("\n".join(self._rules), encoding="utf-8")
                options += ["-c", f"core.excludesFile={scratch}/rules"]
            if self._git is None:
                options += [f"--git-dir={empty_repository(scratch / 'git')}", "--work-tree=."]
            git = self._git or ScratchGit()
            return names_in(git(self._folder, *options, *arguments, given=given, writes=[scratch], exit_codes=(0, 1)))


def empty_repository(folder: Path) -> Path:
    """The least that Git takes for a repository."""
    for name in ("objects", "refs", "info"):
        (folder / name).mkdir(parents=True)
    (folder / "HEAD").write_text("ref: refs/heads/main\n")
    return folder


def rules_around(git: Git, top: Path, folder: Path) -> list[str]:
    """The ignore rules that a copy of the folder would lose: the user's own, and those of the folders above it."""
    files = [one / ".gitignore" for one in reversed([folder, *folder.parents]) if one.is_relative_to(top)]
    lines = list(_lines([top / ".git/info/exclude", *files]))
    if type(git) is Git:  # the only one that has the user's settings
        named = git.text(folder, "config", "--path", "core.excludesFile", exit_codes=(0, 1))
        lines[:0] = _lines([(top / named).resolve() if named else _default_excludes().resolve()])
    # A rule with a slash before its end holds only from the folder of its own file.
    return [line for line in lines if folder == top or "/" not in line.removeprefix("**/").rstrip("/")]


def _default_excludes() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")


def _lines(files: Iterable[Path]) -> Iterator[str]:
    for path in files:
        found = safe_paths.peek(str(path), MAX_RULES_BYTES)
        lines = found["text"].replace("\0", "").splitlines() if found["found"] == "text" else []
        yield from (line for line in lines if line.strip() and not line.startswith("#"))
