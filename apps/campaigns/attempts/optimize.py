"""Start a campaign from a project's own test and benchmark commands, with no protocol folder."""

import dataclasses
from pathlib import Path

from apps.accounts.users import Caller
from apps.agents.models import Task
from apps.campaigns.arguments import CheckArguments, Command, OptimizeArguments, Settings, StartArguments
from apps.campaigns.attempts import submit
from apps.campaigns.models import Attempt
from apps.campaigns.rules import commands, declared, fixed_files
from apps.campaigns.setup import compiled, material, start
from apps.campaigns.setup.material import Material
from apps.errors import Invalid
from apps.projects import organise
from apps.projects.models import Session
from apps.projects.storage import snapshot_rules, tree
from apps.runners.models import LOCAL

OWN_ENVIRONMENTS = (".venv", "venv")


def start_and_check(
    caller: Caller, given: OptimizeArguments, task: Task | None = None, *, refuse_warnings: bool = False
) -> Attempt:
    repo = material.folder(caller, organise.session_for_work(caller, given.session), given.repo, "repo", reading=True)
    is_local = [name.lower() for name in given.runner] == [LOCAL]
    argv = own_commands(repo if is_local else None, given.test, given.bench, given.build)
    settings = given.model_dump(include=set(Settings.model_fields))
    if is_local:
        settings["python"] = given.python or (None if given.environment else own_python(repo, given.env))
    campaign = start.start(
        caller,
        StartArguments.parse(settings | argv),
        gather=_with_the_usual_files_fixed,
        derived_from=given,
        refuse_warnings=refuse_warnings,
    )
    return submit.submit_check(caller, campaign, CheckArguments(request_id=campaign.id), task)


def own_commands(
    repo: Path | None, test: Command | None, bench: Command | None, build: Command | None
) -> dict[str, list[str]]:
    """A project's commands as a protocol's. With a `repo` they run on this machine, and may use its environment."""
    chains = {
        "quality_command": commands.split_chain(test, "test command") if test else [],
        "measure_command": [commands.split(bench or [], "benchmark command")],
        "build_command": commands.split_chain(build, "build command") if build else [],
    }
    return {
        name: commands.in_turn([_located(repo, argv) if repo else argv for argv in chain])
        for name, chain in chains.items()
        if chain
    }


def own_python(repo: Path, env: dict[str, str]) -> str | None:
    """The interpreter of the repo's own virtual environment, unless another environment is active."""
    found = (repo / name for name in OWN_ENVIRONMENTS if (repo / name / "pyvenv.cfg").is_file())
    own = None if env.keys() & {"VIRTUAL_ENV", "CONDA_PREFIX"} else next(found, None)
    return str(own / "bin/python") if own else None


def _located(repo: Path, argv: list[str]) -> list[str]:
    """A command such as .venv/bin/pytest with its full path, since the sides' copies have no environment."""
    program = Path(argv[0])
    is_installed = program.parent.name == "bin" and (repo / program.parent.parent / "pyvenv.cfg").is_file()
    return [str(repo / program), *argv[1:]] if is_installed else argv


def _with_the_usual_files_fixed(caller: Caller, session: Session, given: StartArguments) -> Material:
    found = material.named(caller, session, given)
    if given.build_command:
        found = _without_leftovers(found)
    else:
        _require_extension_modules(found, given.exclude)
    named = filter(None, [given.quality_command, given.measure_command, given.build_command])
    words = [word for command in named for word in commands.split(command, "command")]
    submodules = found.checkout.submodules if found.checkout else []  # no branch of the project can change them
    fixed = [*fixed_files.usual(found.baseline, words), *submodules, *found.fixed]
    if all(map(snapshot_rules.matcher(fixed), found.baseline)):
        message = "Every file looks like a test or a benchmark, so a candidate could change nothing."
        raise Invalid("nothing_to_change", f"{message} Free the code with --fixed '!PATH'.")
    return dataclasses.replace(found, fixed=fixed)


def _without_leftovers(found: Material) -> Material:
    changed = set(found.checkout.uncommitted if found.checkout else ())
    uncommitted = [path for path in found.baseline if changed and declared.covers(changed, path)]
    stale = set(compiled.leftovers(found.baseline, uncommitted, found.include))
    return dataclasses.replace(
        found,
        baseline={path: entry for path, entry in found.baseline.items() if path not in stale},
        left_out=[*sorted(stale)[: tree.MAX_LEFT_OUT], *found.left_out],
        checkout=found.checkout and found.checkout.model_copy(update={"uncommitted": sorted(changed - stale)}),
        builds_afresh=found.checkout is not None,
    )


def _require_extension_modules(found: Material, exclude: list[str]) -> None:
    """Many libraries fall back to Python without theirs, so the check would pass while it timed other code."""
    is_excluded = snapshot_rules.matcher(exclude)
    for path in found.left_out:
        if compiled.EXTENSION_MODULE.search(path) and not is_excluded(path):
            raise Invalid(
                "build_required",
                f"{path} is an extension module that Git ignores, so the copies would run without it. "
                f"Give --build with the command that makes it, or --exclude {path} to do without it.",
            )
