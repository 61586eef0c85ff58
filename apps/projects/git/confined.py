"""Git in a sandbox, for repositories whose configuration a Project's members or jobs may have written."""

import contextlib
import functools
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from django.conf import settings

from apps.accounts.users import Caller
from apps.errors import Refusal
from apps.projects.git.client import Git, Launch, ScratchGit, nearest_checkout
from apps.projects.models import Session
from apps.projects.storage import sandboxes, workspace
from apps.runners import transport
from apps.runners.daemon.filesystem import safe_paths
from apps.runners.daemon.processes.process import Command
from apps.runners.daemon.sandboxing import sandbox
from apps.runners.daemon.wire import Sandbox
from apps.runners.models import LOCAL
from apps.runners.running import isolation

# A granted folder often belongs to another account, which Git would otherwise refuse.
_ANY_OWNER = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "safe.directory", "GIT_CONFIG_VALUE_0": "*"}


def git_for(caller: Caller, session: Session, folder: Path, *, approved: bool = False) -> Git:
    """The Git with which to read a folder for a caller. An `approved` folder's checkout is shown to any caller."""
    if caller.at_console and not folder.is_relative_to(settings.HOME):
        return Git()
    if not nearest_checkout(folder):
        return ScratchGit()
    try:
        has_sandbox = isolation.admit(caller, LOCAL)
    except Refusal:  # this caller may run no code here, so only the .gitignore files count
        return ScratchGit()
    if not has_sandbox:
        return Git()
    if sandbox.problem(transport.machine(LOCAL)["data_dir"]):  # on a web server that is not the local Runner's host
        return ScratchGit()
    shown = [one for one in folders_of(folder) if approved or workspace.may_name(caller, session, one, reading=True)]
    return _Confined(session, [folder, *shown])


def folders_of(folder: Path) -> list[Path]:
    """The top of a folder's checkout and, if that is a linked work tree, its repository."""
    if not (top := nearest_checkout(folder)):
        return []
    pointer = safe_paths.peek(str(top / ".git"), 4096)
    if pointer["found"] != "text":
        return [top]
    own = (top / pointer["text"].removeprefix("gitdir:").strip()).resolve()
    # The repository names its work tree in turn, so a file that was planted cannot claim another's.
    named_back = safe_paths.peek(str(own / "gitdir"), 4096)["text"].strip() == str(top / ".git")
    return [top, own.parent.parent] if named_back and own.parent.name == "worktrees" else [top]


class _Confined(Git):
    def __init__(self, session: Session, folders: list[Path]) -> None:
        self._session, self._folders = session, folders

    @functools.cached_property
    def _sandbox(self) -> Sandbox:
        return sandboxes.build(self._session, LOCAL, folders=map(str, self._folders)) | {"offline": True}

    def _environment(self, folder: Path) -> dict[str, str]:
        return {"PATH": transport.machine(LOCAL)["path"], "HOME": "/tmp", **_ANY_OWNER}

    @contextlib.contextmanager
    def _launch(self, argv: list[str], folder: Path, env: dict[str, str], writes: Collection[Path]) -> Iterator[Launch]:
        data_dir = transport.machine(LOCAL)["data_dir"]
        with (
            tempfile.TemporaryDirectory() as tmp,
            contextlib.closing(sandbox.Sandboxed(self._sandbox, data_dir, list(map(str, writes)))) as sandboxed,
            sandboxed.around(Command(argv, str(folder), env), tmp=tmp) as command,
        ):
            yield command.argv, command.env, command.descriptors
