"""Run Git.

A repository's own configuration can make Git run any program, or read any other repository. So `Git` is only for a
person's own checkouts. `confined.git_for` chooses for everyone else.
"""

import contextlib
import os
import resource
import subprocess
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from apps.errors import Invalid, Unavailable
from apps.schemas import storable

TIMEOUT_SECONDS = 300
MAX_MEMORY = 2**32  # of a Git that is given untrusted input: a binary patch can unpack to any size
# Git sets these for its hooks, and they would lead to another repository than the one that was named.
_LOCATING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX")
_OPTIONS = ("--no-optional-locks", "-c", "core.fsmonitor=false", "-c", "core.splitIndex=false")

Launch = tuple[list[str], dict[str, str], Sequence[int]]  # argv, environment, and descriptors to pass on


class GitFailed(Invalid):
    def __init__(self, said: bytes) -> None:
        self.said = storable(" ".join(said.decode(errors="replace").replace("error: ", "").split()))[:500]
        super().__init__("git_failed", f"Git says: {self.said}")


class Git:
    """Git as in the user's shell, with their settings."""

    def __call__(
        self,
        folder: Path,
        *arguments: str,
        given: bytes = b"",
        env: Mapping[str, str] = {},
        writes: Collection[Path] = (),
        exit_codes: Collection[int] = (0,),
    ) -> bytes:
        """What a command prints. `writes` are the folders that it may change, if it runs in a sandbox."""
        variables = {**self._environment(folder), "LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", **env}
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with self._launch(["git", *_OPTIONS, *arguments], folder, variables, writes) as (argv, variables, passed):
            try:
                process = subprocess.Popen(argv, cwd=folder, env=variables, pass_fds=passed, **streams)  # type: ignore[call-overload]
            except FileNotFoundError:
                raise Unavailable("git_missing", f"{folder} needs Git, which is not installed.") from None
            with process:
                self._limit(process.pid)
                try:
                    printed, said = process.communicate(given, TIMEOUT_SECONDS)
                except subprocess.TimeoutExpired:
                    process.kill()
                    raise Invalid("git_failed", f"Git took more than {TIMEOUT_SECONDS} s in {folder}.") from None
        if process.returncode not in exit_codes:
            raise GitFailed(said)
        return bytes(printed)

    def text(self, folder: Path, *arguments: str, exit_codes: Collection[int] = (0,)) -> str:
        return os.fsdecode(self(folder, *arguments, exit_codes=exit_codes)).removesuffix("\n")

    def top_of(self, folder: Path) -> Path | None:
        """The top of the checkout that a folder belongs to. An ignored folder belongs to none."""
        if not nearest_checkout(folder):
            return None
        try:
            top = Path(self.text(folder, "rev-parse", "--show-toplevel"))
        except GitFailed as failure:
            if "not a git repository" in failure.said:
                return None
            raise
        if top == folder:
            return top
        is_ignored = not folder.is_relative_to(top) or self(folder, "check-ignore", ".", exit_codes=(0, 1))
        return None if is_ignored else top

    def _environment(self, folder: Path) -> dict[str, str]:
        return {name: value for name, value in os.environ.items() if name not in _LOCATING}

    @contextlib.contextmanager
    def _launch(self, argv: list[str], folder: Path, env: dict[str, str], writes: Collection[Path]) -> Iterator[Launch]:
        yield argv, env, ()

    def _limit(self, pid: int) -> None:
        pass


class ScratchGit(Git):
    """Git with no settings and no user's repository, as a tool for patches and ignore rules."""

    def top_of(self, folder: Path) -> None:
        return None

    def _environment(self, folder: Path) -> dict[str, str]:
        alone = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1", "GIT_CEILING_DIRECTORIES": str(folder.parent)}
        return {"PATH": os.environ.get("PATH", ""), **alone}

    def _limit(self, pid: int) -> None:
        with contextlib.suppress(AttributeError, OSError):  # macOS has no prlimit, and the process may have ended
            resource.prlimit(pid, resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))


def nearest_checkout(folder: Path) -> Path | None:
    """The nearest folder at or above this one that has a .git. It runs no program."""
    return next((one for one in (folder, *folder.parents) if os.path.lexists(one / ".git")), None)


def names_in(printed: bytes) -> list[str]:
    """The entries that a command printed with -z."""
    return os.fsdecode(printed).split("\0")[:-1]


def as_input(names: Collection[str]) -> bytes:
    """Entries for a command that reads them with -z."""
    return b"".join(os.fsencode(name) + b"\0" for name in names)
