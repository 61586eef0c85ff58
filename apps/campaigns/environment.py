"""The interpreter, inputs and other paths that a campaign's commands use, fixed at the start."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from django.conf import settings

from apps.accounts.users import Caller
from apps.campaigns.rules.plan import Input, Plan
from apps.errors import Invalid
from apps.projects import workspace
from apps.projects.models import Session
from apps.runners.daemon.wire import Fingerprint
from apps.runners.transport import connect


def find_python(caller: Caller, session: Session, named: str | None) -> str:
    if named is None:
        return _default_python()
    # Not resolved: a virtual environment's python is a link, and is only that environment's under its own name.
    found = shutil.which(
        str((caller.bounds.resolve(".") if caller.bounds else session.workspace) / named) if "/" in named else named
    )
    if found is None:
        raise Invalid("python_not_found", f"The interpreter {named} does not exist, or cannot be run.")
    if not _is_on_path(found):
        workspace.resolve(caller, session, str(Path(found).parent))
    return os.path.abspath(found)  # noqa: PTH100


def variables(python: str, given: dict[str, str]) -> dict[str, str]:
    """Of our own environment, only the PATH goes to the commands."""
    folders = dict.fromkeys([str(Path(python).parent), *(path for path in os.get_exec_path() if path.startswith("/"))])
    return {"PATH": ":".join(folders), "LANG": "C.UTF-8", **given}


def fingerprint_inputs(caller: Caller, session: Session, runner: str, given: dict[str, str]) -> dict[str, Input]:
    inputs = {}
    for name, named in given.items():
        path = str(workspace.resolve(caller, session, named))
        try:
            inputs[name] = Input(path=path, **connect(runner).fingerprint(path))
        except OSError as error:
            raise Invalid("invalid_input", f"The input {name} cannot be used: {error}.") from error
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


def visible_paths(caller: Caller, session: Session, python: str, words: Iterable[str]) -> list[str]:
    """What the sandbox must show although it hides /tmp and other people's folders."""
    ours = _is_on_path(python) or python == _default_python()
    mentioned = {part for word in words for part in word.replace("=", ":").split(":") if part.startswith("/tmp/")}
    candidates = [(path, ours) for path in _installation(python)] + [(Path(path), False) for path in mentioned]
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


def _is_on_path(program: str) -> bool:
    return str(Path(program).parent) in os.get_exec_path()


def _installation(python: str) -> Iterator[Path]:
    """The prefix of each link on the way to the interpreter. It is not run to ask, since it may be a user's own."""
    path = Path(python)
    for _ in range(10):
        yield path.parent.parent if path.parent.name == "bin" else path
        if not path.is_symlink():
            return
        path = path.parent / path.readlink()
