"""What a Runner lacks for a pack. No code of the pack's is run, and none of its libraries is imported here."""

import importlib.util
import sys
from collections.abc import Iterator

from apps.accounts.users import Caller
from apps.benchmarks.rules.pack import Pack
from apps.campaigns.arguments import StartArguments
from apps.campaigns.setup import environment
from apps.errors import Unavailable
from apps.ids import new_id
from apps.projects import selection
from apps.projects.models import Session
from apps.projects.storage import sandboxes
from apps.runners import transport
from apps.runners.daemon import wire
from apps.runners.models import LOCAL
from apps.runners.running import executions, isolation, logs

PROBE_SECONDS = 15
PROBE = "import importlib.util as u, sys; print('lacks', *(name for name in sys.argv[1:] if not u.find_spec(name)))"


def missing(caller: Caller, session: Session, pack: Pack, given: StartArguments) -> list[str]:
    runner = selection.reach(caller, session, given.runner[0])
    runtime = environment.fix(caller, session, runner, given, [])
    ours = (runner, runtime.python) == (LOCAL, sys.executable)
    modules = _lacking_here(pack) if ours else _lacking_there(caller, session, runner, runtime, pack)
    return [*_libraries(modules, runtime.python), *_on_machine(pack, runner, runtime.env["PATH"])]


def missing_by_default(pack: Pack) -> list[str]:
    """What the server's own machine and interpreter lack for a pack."""
    path = isolation.clean_environment()["PATH"]
    return [*_libraries(_lacking_here(pack), "The server's interpreter"), *_on_machine(pack, LOCAL, path)]


def _libraries(modules: list[str], python: str) -> list[str]:
    return [f"{python} cannot import {name}. Install it, or name another python or environment." for name in modules]


def _on_machine(pack: Pack, runner: str, path: str) -> Iterator[str]:
    machine, needs, name = transport.machine(runner), pack.requires, transport.name_of(runner)
    for what, needed, there in (
        ("CPUs", needs.cpus, machine["cpus"]),
        ("MiB of memory", needs.memory_mib, machine["memory_bytes"] // 2**20),
        ("GPUs", needs.gpus, len(machine["gpus"])),
    ):
        if needed > there:
            yield f"It needs {needed:,} {what}, and {name} has {there:,}."
    for program in needs.programs:
        places = (f"{folder}/{program}" for folder in path.split(":"))
        if not any(transport.connect(runner).locate(place)["kind"] == "program" for place in places):
            yield f"The program {program} is not on the PATH of {name}."


def _packages(pack: Pack) -> list[str]:
    """The top-level packages that a pack needs. To look for a submodule, Python would import its parent."""
    return sorted({name.partition(".")[0] for name in pack.requires.python_modules})


def _lacking_here(pack: Pack) -> list[str]:
    return [name for name in _packages(pack) if name not in sys.modules and not importlib.util.find_spec(name)]


def _lacking_there(
    caller: Caller, session: Session, runner: str, runtime: environment.Runtime, pack: Pack
) -> list[str]:
    if not (names := _packages(pack)):
        return []
    probe_id = new_id("cmd")  # a command's id, so that the reconciler of commands finishes it
    machine, flags = transport.machine(runner), ["-I"] if pack.uses_kit else []
    job = wire.Job(
        argv=[runtime.python, *flags, "-c", PROBE, *names],
        cwd=wire.job_tmp_path(machine["data_dir"], probe_id),
        env={"PYTHONUSERBASE": f"{machine['account_home']}/.local", **runtime.env},
        writes=[],
        slight=True,
        time_limit=PROBE_SECONDS,
        sandbox=sandboxes.build(session, runner, shown=runtime.visible) if isolation.admit(caller, runner) else None,
    )
    where = {"runner": runner, "owner": probe_id, "stream": session.project_id, "subject": session.id}
    executions.start_or_end(probe := executions.create(probe_id, job, revision=None, by=None, **where), PROBE_SECONDS)
    step = probe.steps.first()
    stdout = logs.stored(step.stdout_id).strip() if step else ""
    if not step or step.exit_code != 0 or "lacks" not in stdout:
        raise Unavailable("probe_failed", f"{runtime.python} could not be asked for its libraries. {stdout[-500:]}")
    return [name for name in names if name in stdout.rpartition("lacks")[2].split()]
