"""The interpreter, inputs and other paths that a campaign's commands use, fixed at the start."""

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Protocol

from apps.accounts.users import Caller
from apps.campaigns.rules.plan import Input, Plan
from apps.errors import Invalid
from apps.projects.models import Session
from apps.projects.storage import artifact_inputs, locations, sandboxes, workspace
from apps.runners.daemon.wire import Fingerprint
from apps.runners.models import LOCAL
from apps.runners.running import placement
from apps.runners.transport import connect, machine, name_of
from apps.schemas import ARTIFACT


class RuntimeArguments(Protocol):
    python: str | None
    environment: str | None
    env: dict[str, str]


class Runtime(NamedTuple):
    python: str
    prefix: placement.Prefix
    env: dict[str, str]
    visible: list[str]


def fix(caller: Caller, session: Session, runner: str, given: RuntimeArguments, words: Iterable[str]) -> Runtime:
    view = _viewpoint(caller, session, runner)
    prefix = placement.prefix(view, given.environment)
    env = prefix.variables()
    wanted = given.python
    if not wanted and prefix.path and connect(runner).locate(f"{prefix.path}/bin/python")["kind"] == "program":
        wanted = "python"
    python, installation = _find_python(view.for_programs(), wanted, env["PATH"], with_editable=caller.at_console)
    shown = {*installation, *prefix.shown, *placement.named_in(view, [*words, *given.env.values()], relative=False)}
    if caller.at_console and runner == LOCAL:  # whose PATH may not be the server's
        shown.update(machine(LOCAL)["toolchains"])
    env["PATH"] = ":".join(dict.fromkeys([str(Path(python).parent), *env["PATH"].split(":")]))
    return Runtime(python, prefix, env | given.env, sorted(shown))


def fingerprint_inputs(caller: Caller, session: Session, runner: str, given: dict[str, str]) -> dict[str, Input]:
    inputs = {}
    for name, named in given.items():
        if named.startswith(ARTIFACT):
            locations.note_use(session, runner)
            path = artifact_inputs.place(session.project_id, runner, locations.root(session, runner), named)
        elif runner == LOCAL:
            path = str(workspace.resolve(caller, session, named, reading=True))
        else:
            path = placement.locate(_viewpoint(caller, session, runner), named)["real_path"]
        try:
            inputs[name] = Input(path=path, **connect(runner).fingerprint(path))
        except OSError as error:
            raise Invalid("invalid_input", f"The input {name} cannot be used on {name_of(runner)}: {error}.") from error
    return inputs


def changed_input(plan: Plan) -> str:
    """A message about the first input that has changed since the start, or an empty string."""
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


def _viewpoint(caller: Caller, session: Session, runner: str) -> placement.Viewpoint:
    own = caller.bounds.resolve(".") if caller.bounds else session.workspace
    return sandboxes.viewpoint(caller, session, runner, own)


def _find_python(
    view: placement.Viewpoint, named: str | None, path: str, *, with_editable: bool
) -> tuple[str, list[str]]:
    """The interpreter's path, and the folders that it needs. Links stay unresolved, or a venv would be lost."""
    runner = view.runner
    if named is None or (runner, named) == (LOCAL, sys.executable):  # the machine's own, which anyone may use
        python = named or (_default_python() if runner == LOCAL else machine(runner)["python"])
        found = connect(runner).locate(python)
        return python, [*found["installation"], *(found["editable"] if with_editable else [])]
    for place in [named] if "/" in named else [f"{folder}/{named}" for folder in path.split(":")]:
        python = os.path.normpath(placement.spell_out(view, place))
        if "/" in named:
            placement.locate(view, str(Path(python).parent))
            placement.locate(view, python)  # refused before we say whether it exists
        if (found := connect(runner).locate(python))["kind"] == "program":
            found = placement.locate(view, python)
            return python, [*found["installation"], *found["editable"]]
    where = "" if runner == LOCAL else f" on {name_of(runner)}"
    raise Invalid("python_not_found", f"The interpreter {named} does not exist{where}, or cannot be run.")


def _default_python() -> str:
    """The real path of python3. A version manager's shim would add its own start-up to every sample."""
    try:
        asked = subprocess.run(
            ["python3", "-I", "-c", "import sys; print(sys.executable)"], capture_output=True, timeout=20, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return sys.executable
    return os.fsdecode(asked.stdout).strip()
