"""The interpreter, inputs and other paths that a campaign's commands use, fixed at the start."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Protocol

from django.conf import settings

from apps.accounts.users import Caller
from apps.campaigns.rules.plan import Input, Plan
from apps.errors import Invalid
from apps.projects import locations, workspace
from apps.projects.models import Session
from apps.runners import placement
from apps.runners.daemon.machine import installation
from apps.runners.daemon.wire import Fingerprint
from apps.runners.models import LOCAL
from apps.runners.transport import connect, machine, name_of


class Wishes(Protocol):
    python: str | None
    environment: str | None
    env: dict[str, str]


class Surroundings(NamedTuple):
    python: str
    prefix: placement.Prefix
    env: dict[str, str]
    visible: list[str]


def fix(caller: Caller, session: Session, runner: str, given: Wishes, words: Iterable[str]) -> Surroundings:
    named, own = given.environment, _own(caller, session, runner)
    if runner == LOCAL and named and "/" in named:
        named = str(workspace.resolve(caller, session, named))
    prefix = placement.prefix(runner, named, own)
    env = prefix.variables()
    wanted = given.python
    if not wanted and prefix.path and connect(runner).locate(f"{prefix.path}/bin/python")["kind"] == "program":
        wanted = "python"
    if runner == LOCAL:
        python = _find_here(caller, session, wanted, env["PATH"])
        shown = _visible_here(caller, session, python, [*words, *given.env.values()], prefix.path)
    else:
        python, shown = _find_there(runner, wanted, env["PATH"], own)
    env["PATH"] = ":".join(dict.fromkeys([str(Path(python).parent), *env["PATH"].split(":")]))
    return Surroundings(python, prefix, env | given.env, sorted({*shown, *prefix.shown}))


def fingerprint_inputs(caller: Caller, session: Session, runner: str, given: dict[str, str]) -> dict[str, Input]:
    inputs = {}
    for name, named in given.items():
        if runner == LOCAL:
            path = str(workspace.resolve(caller, session, named))
        else:
            path = placement.locate(runner, named, _own(caller, session, runner))["real_path"]
        try:
            inputs[name] = Input(path=path, **connect(runner).fingerprint(path))
        except OSError as error:
            raise Invalid("invalid_input", f"The input {name} cannot be used on {name_of(runner)}: {error}.") from error
    return inputs


def changed_input(plan: Plan) -> str:
    """What to say about the first input that is no longer what it was, or nothing."""
    for name, known in plan.inputs.items():
        try:
            now = connect(plan.runner).fingerprint(
                known.path, Fingerprint(sha256=known.sha256, signature=known.signature)
            )
        except OSError as error:
            return f"The input {name} cannot be read: {error}."
        if now["sha256"] != known.sha256:
            return f"The input {name} has changed since the start. Put its contents back, or start a new campaign."
    return ""


def _own(caller: Caller, session: Session, runner: str) -> str:
    return locations.mirror(session, runner, caller.bounds.resolve(".") if caller.bounds else session.workspace)


def _find_here(caller: Caller, session: Session, named: str | None, path: str) -> str:
    if named is None:
        return _default_python()
    if named == sys.executable:
        return named
    # Not resolved: a virtual environment's python is a link, and is only that environment's under its own name.
    found = shutil.which(str(Path(_own(caller, session, LOCAL), named)) if "/" in named else named, path=path)
    if found is None:
        raise Invalid("python_not_found", f"The interpreter {named} does not exist, or cannot be run.")
    if str(Path(found).parent) not in path.split(":"):
        workspace.resolve(caller, session, str(Path(found).parent))
    return os.path.abspath(found)  # noqa: PTH100


def _find_there(runner: str, named: str | None, path: str, own: str) -> tuple[str, list[str]]:
    named = named or machine(runner)["python"]
    for place in [named] if "/" in named else [f"{folder}/{named}" for folder in path.split(":")]:
        if (found := placement.locate(runner, place, own))["kind"] == "program":
            return placement.spell_out(runner, place, own), found["installation"]
    raise Invalid("python_not_found", f"The interpreter {named} does not exist on {name_of(runner)}, or cannot be run.")


def _visible_here(caller: Caller, session: Session, python: str, words: Iterable[str], prefix: str) -> list[str]:
    """What the sandbox must show although it hides /tmp and other people's folders."""
    ours = str(Path(python).parent) in os.get_exec_path() or python == sys.executable or python == _default_python()
    mentioned = {part for word in words for part in word.replace("=", ":").split(":") if part.startswith("/tmp/")}
    candidates = [(path, ours) for path in installation(python)] + [
        (path, False) for path in {*mentioned, prefix} - {""}
    ]
    visible = set()
    for path, trusted in candidates:
        real = Path(os.path.realpath(path))
        private = real.is_relative_to(settings.HOME) and not real.is_relative_to(session.workspace)
        if os.path.exists(real) and not private and (trusted or workspace.may_name(caller, session, real)):  # noqa: PTH110
            visible.add(str(real))
    return sorted(visible)


def _default_python() -> str:
    """Asks python3 where it is: a version manager's shim would add its own start-up to every sample."""
    try:
        asked = subprocess.run(
            ["python3", "-I", "-c", "import sys; print(sys.executable)"], capture_output=True, timeout=20, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return sys.executable
    return os.fsdecode(asked.stdout).strip()
