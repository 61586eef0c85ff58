"""A Task's file scope: which paths it may name to us, and what its sandbox shows."""

import os
import stat
from pathlib import Path

from django.conf import settings
from django.db.models import Q, QuerySet

from apps.agents.models import Profile, Task
from apps.errors import Conflict, Forbidden
from apps.projects import locations
from apps.projects.models import GrantedRoot
from apps.runners import isolation
from apps.runners.daemon.wire import Sandbox
from apps.runners.models import LOCAL

HIDDEN_TASKS = 200  # of the newest, where their folders lie outside the data directory


def roots(task: Task) -> list[str]:
    if task.file_scope == Profile.FileScope.WORKSPACE:
        return []
    return isolation.without_secrets(GrantedRoot.objects.filter(project=task.project_id).values_list("path", flat=True))


def resolve(task: Task, path: str, *, own_only: bool = False) -> Path:
    """A relative path starts in the Task's directory. The same holds for a source and for a target."""
    own, full = Path(task.directory), Path(task.directory, path)

    def refuse(why: str) -> Forbidden:
        return Forbidden("path_not_allowed", f"{path} {why}. Name a path in the Task's directory, {own}.")

    if ".." in full.parts:
        raise refuse("has '..' in it")
    inside = full.is_relative_to(own)
    private = [folder for folder in isolation.private_paths() if not (inside and own.is_relative_to(folder))]
    if any(full.is_relative_to(folder) or Path(folder).is_relative_to(full) for folder in private):
        raise refuse("is of another Task's, or of the server's own state")
    if not inside and (own_only or not any(map(full.is_relative_to, roots(task)))):
        raise refuse(f"is outside its file scope, which is {task.file_scope}")
    if any(full.is_relative_to(folder) and not own.is_relative_to(folder) for folder in isolation.other_work()):
        raise refuse("is of a campaign's records or held-out cases")
    if os.path.realpath(full) != str(full):
        raise refuse("is, or lies behind, a symbolic link")
    if _is_hard_link(full):
        raise refuse("is a hard link")
    around = [str(folder) for folder in (full, *full.parents) if not (inside and own.is_relative_to(folder))]
    if _of_others(task).filter(directory__in=around).exists():
        raise refuse("is in another Task's directory")
    if _strangers(task).filter(directory__startswith=f"{full}/").exists():
        raise refuse("holds another Task's directory")
    return full


def to_copy(task: Task, paths: list[str]) -> list[str]:
    """The full paths of a push or a pull. A folder goes whole, so it must hold no held-out cases."""
    resolved = [resolve(task, path) for path in paths]
    isolation.refuse_secrets(resolved)
    return list(map(str, resolved))


def refuse_private(directory: Path) -> None:
    """Even at the console: whoever works in a folder can write to all of it."""
    if isolation.touches_private(directory):
        raise Forbidden(
            "path_not_allowed", f"{directory} holds, or lies in, the server's own state or keys. Name another."
        )


def require_usable(task: Task) -> None:
    """Before any code runs there."""
    if task.in_granted_root and not any(
        Path(task.directory).is_relative_to(root.path) for root in task.project.roots.all()
    ):
        raise Conflict(
            "grant_withdrawn", f"The Task works in {task.directory}, which its Project is no longer granted."
        )


def walls(task: Task, expose: list[str], runner: str = LOCAL) -> Sandbox | None:
    if not isolation.is_sandboxed(runner):
        return None
    hide = [*hidden(task), *(isolation.other_work() if runner == LOCAL else [])]
    return isolation.walls(locations.mirrors(task.session, runner, hide), expose, runner)


def hidden(task: Task) -> list[str]:
    """Besides the data directory. Its own `roots` are among these, and are shown again by a later rule."""
    reachable = ~Q(directory__startswith=f"{settings.HOME}/") | Q(directory__startswith=f"{task.directory}/")
    folders = _strangers(task).filter(reachable).values_list("directory", flat=True)[:HIDDEN_TASKS]
    return [*folders, *GrantedRoot.objects.values_list("path", flat=True)]


def _strangers(task: Task) -> QuerySet[Task]:
    """A parent sees its sub-agents' folders, since they are where its results are."""
    return _of_others(task).exclude(parent__isnull=False, directory__startswith=f"{task.directory}/")


def _of_others(task: Task) -> QuerySet[Task]:
    """A workspace or a granted folder is nobody's own, even if a Task works at the top of it. Nor is a person's."""
    return Task.objects.filter(standing=False).exclude(
        directory__in=[task.directory, str(task.session.workspace), *roots(task)]
    )


def _is_hard_link(path: Path) -> bool:
    try:
        status = path.lstat()
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_nlink > 1
