"""A Task's file scope: which paths its agent may pass to our tools, and what its sandbox shows."""

import os
import stat
from pathlib import Path

from django.db.models import Q, QuerySet

from apps import memo
from apps.accounts.users import Caller
from apps.agents.models import Profile, Task
from apps.errors import Conflict, Forbidden
from apps.projects.models import GrantedRoot, PrivatePath
from apps.projects.storage import private_paths, sandboxes, workspace
from apps.runners.daemon.filesystem import paths
from apps.runners.daemon.wire import Sandbox
from apps.runners.models import LOCAL, Sharing
from apps.runners.running import isolation


@memo.in_a_pass
def roots(task: Task) -> list[str]:
    """The granted folders that the Task may write in."""
    if task.file_scope == Profile.FileScope.WORKSPACE:
        return []
    granted = list(GrantedRoot.objects.filter(project=task.project_id, read_only=False).values_list("path", flat=True))
    secrets = private_paths.around(PrivatePath.objects.filter(kind=PrivatePath.Kind.SECRET), granted)
    return [root for root in granted if not paths.lies_in(root, secrets)]


def read_only_roots(task: Task) -> list[str]:
    granted = GrantedRoot.objects.filter(project=task.project_id, read_only=True).values_list("path", flat=True)
    return [*granted, *Sharing.of(LOCAL).read_only_folders]


def resolve(task: Task, path: str, *, own_only: bool = False) -> Path:
    """The full path, or Forbidden if the Task may not use it. A relative path starts in the Task's directory."""
    own, full = Path(task.directory), Path(task.directory, path)

    def refuse(why: str) -> Forbidden:
        return Forbidden("path_not_allowed", f"{path} {why}. Name a path in the Task's directory, {own}.")

    if ".." in full.parts:
        raise refuse("has '..' in it")
    inside = full.is_relative_to(own)
    if not inside and isolation.touches_private(full):
        raise refuse("is of another Task's, or of the server's own state")
    grant = workspace.grant_of(task.project_id, full)
    if not inside and (own_only or grant is None or grant.path not in roots(task)):
        raise refuse(f"is outside its file scope, which is {task.file_scope}")
    if grant and grant.read_only and not own.is_relative_to(grant.path):
        raise refuse("is in a read-only folder")
    closed = private_paths.around(private_paths.closed_to_work(task.project_id), [str(full)])
    if any(not own.is_relative_to(folder) for folder in closed):
        raise refuse("is of a campaign's records or held-out cases")
    if os.path.realpath(full) != str(full):
        raise refuse("is, or lies behind, a symbolic link")
    if _is_hard_link(full):
        raise refuse("is a hard link")
    around = [str(folder) for folder in (full, *full.parents) if not (inside and own.is_relative_to(folder))]
    if _tasks_elsewhere(task).filter(directory__in=around).exists():
        raise refuse("is in another Task's directory")
    if _unrelated_tasks(task).filter(directory__startswith=f"{full}/").exists():
        raise refuse("holds another Task's directory")
    return full


def to_copy(task: Task, named: list[str], *, reading: bool) -> list[str]:
    """Resolve the paths of a push (`reading`) or of a pull."""
    full = [Path(os.path.realpath(Path(task.directory, path))) for path in named]
    return [
        str(real if reading and workspace.is_for_reading(task.session, real) else resolve(task, path))
        for path, real in zip(named, full, strict=True)
    ]


def refuse_private(directory: Path) -> None:
    """Refuse a directory that overlaps the server's state, even at the console: work can write to all of it."""
    if isolation.touches_private(directory):
        raise Forbidden(
            "path_not_allowed", f"{directory} holds, or lies in, the server's own state or keys. Name another."
        )


@memo.in_a_pass
def require_usable(task: Task, directory: Path | None = None) -> None:
    """Refuse a Task whose directory is private, or no longer granted. Call this before any code runs there."""
    private_paths.refuse_closed(task.project_id, [task.directory, str(directory or task.directory)])
    writable = task.project.roots.filter(read_only=False)
    if task.in_granted_root and not any(Path(task.directory).is_relative_to(root.path) for root in writable):
        raise Conflict(
            "grant_withdrawn", f"The Task works in {task.directory}, which its Project is no longer granted."
        )


@memo.in_a_pass
def sandbox(task: Task, runner: str, shown: tuple[str, ...] = (), *, may_confirm: bool = False) -> Sandbox:
    folders = [task.directory, *roots(task)]
    gaps = other_directories(task, folders)
    return sandboxes.build(task.session, runner, folders=folders, gaps=gaps, shown=shown, may_confirm=may_confirm)


def hidden(task: Task) -> set[str]:
    """The paths in a Task's directory that its sandbox leaves out. The server must not copy them for it either."""
    found = {*other_directories(task, [task.directory]), *sandboxes.hidden_in(task.project_id, task.directory)}
    return {path for path in found if path.startswith(f"{task.directory}/")}


def admit(task: Task, runner: str = LOCAL) -> bool:
    """Whether the Task's code gets a sandbox on the Runner. Refuses if there is none, and its creator needs one."""
    steered_in = task.project_id if task.profile_id else None
    return isolation.admit(Caller(task.created_by), runner, steered_in=steered_in)


def other_directories(task: Task, folders: list[str]) -> list[str]:
    """The directories of other Tasks that lie in these folders or in the read-only ones, for a sandbox to hide."""
    folders, usual = [*folders, *read_only_roots(task)], f"{task.session.workspace}/tasks"
    others = _unrelated_tasks(task).filter(private_paths.below("directory", folders)).order_by()
    named = others.exclude(directory__startswith=f"{usual}/").values_list("directory", flat=True).distinct()
    # One gap stands for the directories that we made in a workspace, which may be many thousands.
    if paths.lies_in(usual, folders) and others.filter(directory__startswith=f"{usual}/").exists():
        return [usual, *named]
    return [*named, *others.filter(directory__startswith=f"{usual}/").values_list("directory", flat=True)]


def _unrelated_tasks(task: Task) -> QuerySet[Task]:
    """The Tasks whose directories this one may not see. A parent sees its sub-agents', which hold its results."""
    return _tasks_elsewhere(task).exclude(parent__isnull=False, directory__startswith=f"{task.directory}/")


def _tasks_elsewhere(task: Task) -> QuerySet[Task]:
    """The Tasks that own another directory. Nobody owns a workspace, a granted folder or a standing Task's."""
    unowned = Q(standing=True) | Q(directory__in=[task.directory, str(task.session.workspace), *roots(task)])
    # Within a Project, a directory that a user chose is hidden only while its Task is open, and not from work by hand.
    chosen = Q(project=task.project_id) & ~Q(directory__startswith=f"{task.session.workspace}/tasks/")
    return Task.objects.exclude(unowned).exclude(chosen if task.standing else chosen & Q(state__in=Task.ENDED))


def _is_hard_link(path: Path) -> bool:
    try:
        status = path.lstat()
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_nlink > 1
