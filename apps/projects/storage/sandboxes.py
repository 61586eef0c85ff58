"""What a Project's work is given on a Runner: the files of its sandbox, and the paths that its callers may name."""

from collections.abc import Iterable
from pathlib import Path

from django.db.models import Q

from apps.accounts.users import Caller
from apps.projects.models import GrantedRoot, Project, Session
from apps.projects.storage import locations, private_paths, workspace
from apps.runners import access, transport
from apps.runners.daemon.filesystem import paths
from apps.runners.daemon.sandboxing import system
from apps.runners.daemon.wire import Sandbox
from apps.runners.models import LOCAL, Sharing
from apps.runners.running import isolation
from apps.runners.running.placement import Viewpoint


def build(
    session: Session,
    runner: str,
    *,
    folders: Iterable[str] = (),
    gaps: Iterable[str] = (),
    shown: Iterable[str] = (),
    may_confirm: bool = False,
) -> Sandbox:
    """Build a sandbox. `folders` and their hidden `gaps` are server paths, mirrored for a remote Runner.

    `shown` are paths on the Runner itself. The Project's read-only grants and the machine's are always added.
    """
    project, for_all = session.project_id, _for_all(runner)
    grants = list(GrantedRoot.objects.filter(project=project))
    read_only = _open(project, [grant.path for grant in grants if grant.read_only])
    here = {*_open(project, folders), *read_only}
    # A path that every sandbox shows gets no mount of its own, which would expose it within a hidden folder.
    there = {*for_all, *_open(project, [path for path in shown if not paths.lies_in(path, for_all)])}
    if runner == LOCAL:
        there |= {link for grant in grants for link in grant.links}
    mirrored_gaps = locations.mirrors(session, runner, {*gaps, *_gaps_in(project, here)})
    sandbox = isolation.sandbox(
        runner,
        [*there - {*system.FOLDERS}, *locations.mirrors(session, runner, here)],
        {*mirrored_gaps, *_gaps_in(project, there)},
    )
    sandbox["protected"] = locations.mirrors(session, runner, read_only)
    sandbox["advice"], sandbox["may_confirm"] = _advice(project, runner), may_confirm
    return sandbox


def hidden_in(project_id: str, folder: str) -> set[str]:
    """The paths in a folder on the server that a sandbox of the Project leaves out, apart from its own Tasks'."""
    return _gaps_in(project_id, {folder}) | set(isolation.private_within(Path(folder)))


def viewpoint(caller: Caller, session: Session, runner: str, folder: str | Path) -> Viewpoint:
    """The paths that a caller may name for sandboxed work. `folder` is the caller's own, on the server.

    Staff may also name any installation, and on a remote Runner all but the dot files in its account's home.
    """
    anywhere, for_all = unconfined(session, runner, folder), _for_all(runner)
    for_all.add(_environments(runner))
    is_staff, dot_files = access.is_human_staff(caller), f"{transport.machine(runner)['account_home']}/."

    def may_name(path: str) -> bool:
        if runner == LOCAL and Path(path).is_relative_to(session.workspace):
            return workspace.may_name(caller, session, Path(path))
        if not anywhere.may_name(path):
            return False
        if paths.lies_in(path, for_all):
            return True
        if runner == LOCAL:
            return workspace.may_name(caller, session, Path(path), reading=True)
        is_theirs = caller.at_console or (is_staff and not path.startswith(dot_files))
        return is_theirs or paths.lies_in(path, [anywhere.folder])

    return Viewpoint(runner, anywhere.folder, may_name, anywhere.may_name if is_staff else None)


def unconfined(session: Session, runner: str, folder: str | Path) -> Viewpoint:
    """The paths that unsandboxed work may name: the whole machine, except our state for other Sessions."""
    own = locations.mirror(session, runner, folder)
    opened, closed = {own, _environments(runner)}, set(isolation.own_state(runner))
    if runner == LOCAL:
        opened.add(str(session.workspace))
    return Viewpoint(runner, own, lambda path: paths.lies_in(path, opened) or not paths.lies_in(path, closed))


def _environments(runner: str) -> str:
    return f"{transport.environments_root(runner)}/envs"


def _for_all(runner: str) -> set[str]:
    return {*system.FOLDERS, *transport.machine(runner)["toolchains"], *Sharing.of(runner).shown}


def _open(project: str, wanted: Iterable[str]) -> list[str]:
    """Drop the paths that no sandbox may show: held-out cases, and what the server wrote for another Project."""
    wanted = list(wanted)
    closed = private_paths.around(private_paths.closed_to_sandboxes(project), wanted)
    return [path for path in wanted if not paths.lies_in(path, closed)]


def _gaps_in(project: str, folders: set[str]) -> set[str]:
    private = private_paths.within(private_paths.closed_to_work(project), folders)
    return (private | private_paths.of_other_projects(project, folders) | _tasks_of_others(project, folders)) - folders


def _tasks_of_others(project: str, folders: set[str]) -> set[str]:
    """The directories of other Projects' Tasks, but for those that this Project is granted by name."""
    below = private_paths.below("tasks__directory", folders) & Q(tasks__standing=False)
    found = Project.objects.exclude(pk=project).filter(below).values_list("tasks__directory", flat=True)
    granted = GrantedRoot.objects.filter(project=project).values_list("path", flat=True)
    return set(found.order_by().distinct()) - set(granted)


def _advice(project: str, runner: str) -> str:
    command = f"project grant FOLDER --read-only --project {project}"
    if runner != LOCAL:
        command = f"runner grant {transport.name_of(runner)} FOLDER"
    return f"Staff can show a folder with `sciencediscovery {command}`, unless it holds held-out cases or others' work."
