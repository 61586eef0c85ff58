"""Start a Task's harness, in the Task's sandbox, with a key to our MCP servers."""

import contextlib
import os
import secrets
import select
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from django.conf import settings
from django.forms.models import model_to_dict

from apps.accounts import vault
from apps.agents.harnesses.drivers import DRIVERS
from apps.agents.harnesses.interface import EXPERIMENT_SERVER, TASK_SERVER, Driver, Launch, Server
from apps.agents.harnesses.pipe import Pipe
from apps.agents.lifecycle import scope
from apps.agents.models import Harness, Profile, Task, Turn
from apps.agents.running.keys import PREFIX
from apps.agents.setup import connectors, preferences
from apps.errors import Conflict
from apps.ledger import evidence
from apps.runners.daemon.filesystem.files import remove
from apps.runners.daemon.wire import Job
from apps.runners.models import LOCAL
from apps.runners.running import interactive, isolation, placement

GRACE_SECONDS = 5


@dataclass
class HarnessProcess:
    """A harness's process and its key, kept for one turn or, for a resident, for many."""

    driver: Driver | None = None
    key: str = ""
    fingerprint: str = ""
    folder: Path | None = None
    has_our_tools: bool = False

    def prepare(self, turn: Turn) -> None:
        """Stop the process unless a new one would be started in the same way. A new process gets a new key."""
        fingerprint = _fingerprint(turn)
        if self.driver and not (self.driver.pipe.alive and fingerprint == self.fingerprint):
            self.stop()
        if self.driver is None:
            self.key, self.fingerprint, self.has_our_tools = f"{PREFIX}{secrets.token_urlsafe(32)}", fingerprint, False

    def start(self, turn: Turn) -> Driver:
        if self.driver is None:
            for stale in _own_folder(turn.task).glob("trn_*"):  # of a process whose worker died
                remove(str(stale))
            self.folder = _own_folder(turn.task) / turn.id
            self.driver = _start(turn, self.key, self.folder)
        return self.driver

    def stop(self, grace_seconds: float = GRACE_SECONDS) -> None:
        if self.driver:
            self.driver.pipe.tick = lambda: None
            self.driver.pipe.close(grace_seconds)
        if self.folder:
            remove(str(self.folder))
        self.driver = self.folder = None


def harness_of(task: Task) -> Harness:
    assert task.profile
    name = task.harness if task.native_id else task.profile.harness
    if harness := Harness.objects.filter(pk=name).first():
        return harness
    raise Conflict(
        "harness_not_set_up",
        f"The harness {name!r} is not set up. Staff name its program with `sciencediscovery harness set {name}`, "
        "or in the admin. Then resume the Task.",
    )


def tidy() -> None:
    """Remove the launch files of ended Tasks. Those of a killed process still hold credentials."""
    folders = {folder.name: folder for folder in Path(settings.HOME, "turns").glob("tsk_*")}
    ended = Task.objects.filter(pk__in=folders, state__in=Task.ENDED, queued_at=None)
    for task_id in ended.exclude(turns__state__in=Turn.LIVE).values_list("id", flat=True):
        remove(str(folders[task_id]))


def has_uncommitted_changes(task: Task) -> bool:
    """Run `git status` in the agent's sandbox, since Git runs programs that a repository's settings name."""
    directory, git = Path(task.directory), shutil.which("git")
    if git is None or not any(os.path.lexists(folder / ".git") for folder in (directory, *directory.parents)):
        return False
    tmp = _own_folder(task) / "git"
    tmp.mkdir(exist_ok=True)
    env = {**_base_environment(task), "GIT_OPTIONAL_LOCKS": "0", "GIT_CEILING_DIRECTORIES": str(settings.HOME)}
    argv = [git, "status", "--porcelain", "--", "."]
    sandbox = scope.sandbox(task, LOCAL) if scope.admit(task) else None
    job = Job(argv=argv, cwd=task.directory, env=env, writes=scope.roots(task), sandbox=sandbox)
    process, kill_all = interactive.spawn(job, lock=tmp.with_suffix(".lock"), tmp=tmp)
    with process, contextlib.ExitStack() as afterwards:
        afterwards.callback(kill_all)
        assert process.stdout
        return bool(select.select([process.stdout], [], [], 30)[0] and os.read(process.stdout.fileno(), 1))


def _start(turn: Turn, key: str, folder: Path) -> Driver:
    task, profile, harness = turn.task, turn.task.profile, harness_of(turn.task)
    assert profile
    private, tmp, home, roots = folder / "private", folder / "tmp", task.harness_home, scope.roots(task)
    for path in (private, tmp, home):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    skills, sandbox = [skill["folder"] for skill in turn.skills], None
    if scope.admit(task):
        sandbox = scope.sandbox(task, LOCAL, (str(private), *_installation(task, harness)))
        sandbox["protected"] += skills

    def spawn(arguments: Sequence[str], variables: Mapping[str, str]) -> Pipe:
        env = {**_base_environment(task), **vault.unseal(harness.sealed_environment, {}), **variables}
        argv = [*harness.command, *arguments]
        job = Job(argv=argv, cwd=task.directory, env=env, writes=[str(home), *roots], sandbox=sandbox)
        return Pipe(*interactive.spawn(job, lock=folder.parent / "conversation.lock", tmp=tmp))

    bearer = {"Authorization": f"Bearer {key}"}
    servers = [*_connectors(task), Server(TASK_SERVER, f"{settings.PUBLIC_URL}/mcp", bearer)]
    if turn.experiment_mcp:
        servers.append(Server(EXPERIMENT_SERVER, f"{settings.PUBLIC_URL}/mcp/sii", bearer))
    launch = Launch(
        config=harness.config,
        model=preferences.model_of(task),
        home=home,
        directory=task.directory,
        private=private,
        servers=servers,
        roots=[*roots, *scope.read_only_roots(task), *skills],
        writable=roots,
        unrestricted=profile.file_scope == Profile.FileScope.YOLO,
        sandboxed=sandbox is not None,
        resident=turn.resident,
        conversation=task.native_id,
        position=task.native_position,
        spawn=spawn,
    )
    return DRIVERS[harness.protocol](launch)


def _installation(task: Task, harness: Harness) -> list[str]:
    """The paths that the sandbox must show: the program, and those in its arguments, variables and `reads`."""
    named = [*harness.command, *vault.unseal(harness.sealed_environment, {}).values(), *harness.reads]
    folder = Path(os.path.realpath(harness.command[0])).parent
    if (folder / "package.json").is_file() and not isolation.touches_private(folder):
        named.append(str(folder))  # a Node package, whose files lie beside its program
    view = placement.Viewpoint(LOCAL, "/", lambda path: not Path(path).is_relative_to(settings.HOME))
    return placement.named_in(view, named, relative=False)


def _connectors(task: Task) -> list[Server]:
    """The Task's extra MCP servers. One in the profile replaces one of the same name in the settings."""
    assert task.profile
    chosen = preferences.of(task.project, task.session)
    return connectors.approved([*chosen.connectors, *connectors.unseal(task.profile.sealed_mcp_servers)])


def _fingerprint(turn: Turn) -> str:
    task, harness = turn.task, harness_of(turn.task)
    assert task.profile
    servers = _connectors(task)
    program = [*map(model_to_dict, (harness, task.profile)), harness.sealed_environment, preferences.model_of(task)]
    # A running sandbox cannot be changed. The toolchains are left out, so that an install restarts nobody.
    sandbox = scope.sandbox(task, LOCAL) if scope.admit(task) else None
    folders = [scope.roots(task), scope.read_only_roots(task), sandbox and sandbox["gaps"]]
    folders.append([skill["folder"] for skill in turn.skills])
    return evidence.digest([program, folders, [asdict(server) for server in servers], turn.experiment_mcp])


def _own_folder(task: Task) -> Path:
    folder = Path(settings.HOME, "turns", task.id)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _base_environment(task: Task) -> dict[str, str]:
    return {**isolation.clean_environment(), "HOME": str(task.harness_home)}
