"""Clone a Git repository into a Session's workspace. It runs as a plain command, in the Project's sandbox."""

import os
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from django.db.models import QuerySet

from apps.accounts.users import Caller
from apps.errors import Conflict
from apps.experiments import commands
from apps.experiments.arguments import RunArguments
from apps.projects.arguments import CloneArguments
from apps.projects.models import Session
from apps.projects.storage.snapshot_rules import relative_path
from apps.runners.models import Execution

# The list of protocols holds for redirects and submodules too. No settings are read, since they can name credentials.
PROTOCOLS = "GIT_ALLOW_PROTOCOL=https:git"
GIT = ["env", PROTOCOLS, "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=/dev/null", "GIT_TERMINAL_PROMPT=0", "git"]


def clone(caller: Caller, session: Session, given: CloneArguments, wait_seconds: float = 0) -> Execution:
    name = given.name or PurePosixPath(urlsplit(given.url).path).name.removesuffix(".git") or "repository"
    target = relative_path(str(PurePosixPath(given.folder, name)))
    if os.path.lexists(session.workspace / target):
        raise Conflict("directory_exists", f"The workspace has {target} already. Give the clone another name.")
    branch = [f"--branch={given.branch}"] if given.branch else []
    argv = [*GIT, "clone", "--quiet", "--recurse-submodules", *branch, "--", given.url, target]
    return commands.run(caller, session, RunArguments(args=argv, wait_seconds=wait_seconds))


def in_session(caller: Caller, session: Session) -> QuerySet[Execution]:
    return commands.in_session(caller, session).filter(block__argv__1=PROTOCOLS)
