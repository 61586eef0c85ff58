"""Start a campaign from a project's own test and benchmark commands, with no protocol folder."""

import dataclasses
from pathlib import Path

from apps.accounts.users import Caller
from apps.agents.models import Task
from apps.campaigns.arguments import CheckArguments, OptimizeArguments, Settings, StartArguments
from apps.campaigns.attempts import submit
from apps.campaigns.models import Attempt
from apps.campaigns.rules import commands, fixed_files
from apps.campaigns.setup import material, start
from apps.campaigns.setup.material import Material
from apps.errors import Invalid
from apps.projects import organise
from apps.projects.models import Session
from apps.projects.storage import snapshot_rules
from apps.runners.models import LOCAL

OWN_ENVIRONMENTS = (".venv", "venv")


def start_and_check(caller: Caller, given: OptimizeArguments, task: Task | None = None) -> Attempt:
    repo = material.folder(caller, organise.session_for_work(caller, given.session), given.repo, "repo", reading=True)
    named = {"quality_command": given.test, "measure_command": given.bench, "build_command": given.build}
    argv = {name: commands.split(command, name.replace("_", " ")) for name, command in named.items() if command}
    settings = given.model_dump(include=set(Settings.model_fields))
    if [name.lower() for name in given.runner] == [LOCAL]:
        argv = {name: located(repo, words) for name, words in argv.items()}
        settings["python"] = given.python or (None if given.environment else own_python(repo, given.env))
    campaign = start.start(caller, StartArguments.parse(settings | named | argv), gather=_with_the_usual_files_fixed)
    return submit.submit_check(caller, campaign, CheckArguments(request_id=campaign.id), task)


def own_python(repo: Path, env: dict[str, str]) -> str | None:
    """The interpreter of the repo's own virtual environment, unless another environment is active."""
    found = (repo / name for name in OWN_ENVIRONMENTS if (repo / name / "pyvenv.cfg").is_file())
    own = None if env.keys() & {"VIRTUAL_ENV", "CONDA_PREFIX"} else next(found, None)
    return str(own / "bin/python") if own else None


def located(repo: Path, argv: list[str]) -> list[str]:
    """A command such as .venv/bin/pytest with its full path, since the sides' copies have no environment."""
    program = Path(argv[0])
    is_installed = program.parent.name == "bin" and (repo / program.parent.parent / "pyvenv.cfg").is_file()
    return [str(repo / program), *argv[1:]] if is_installed else argv


def _with_the_usual_files_fixed(caller: Caller, session: Session, given: StartArguments) -> Material:
    found = material.named(caller, session, given)
    named = filter(None, [given.quality_command, given.measure_command, given.build_command])
    words = [word for command in named for word in commands.split(command, "command")]
    submodules = found.checkout.submodules if found.checkout else []  # no branch of the project can change them
    fixed = [*fixed_files.usual(found.baseline, words), *submodules, *found.fixed]
    if all(map(snapshot_rules.matcher(fixed), found.baseline)):
        message = "Every file looks like a test or a benchmark, so a candidate could change nothing."
        raise Invalid("nothing_to_change", f"{message} Free the code with --fixed '!PATH'.")
    return dataclasses.replace(found, fixed=fixed)
