"""Copy a runnable project and protocol that ship with the program."""

import shutil
from pathlib import Path

from django.conf import settings

from apps.accounts.users import Caller
from apps.campaigns import folder
from apps.campaigns.arguments import ScaffoldArguments
from apps.campaigns.documents import Scaffolded
from apps.errors import Conflict, Invalid
from apps.projects import organise, workspace


def scaffold(caller: Caller, arguments: ScaffoldArguments) -> Scaffolded:
    target = workspace.resolve(caller, organise.session_for_work(caller, arguments.session), arguments.directory)
    if not folder.is_free(target):
        raise Conflict("directory_exists", f"{target} is not empty. Name a new folder, so that nothing is overwritten.")
    source = Path(settings.BUNDLED, "examples", "starter")
    try:
        shutil.copytree(
            source,
            target,
            ignore=shutil.ignore_patterns("__pycache__"),
            copy_function=shutil.copyfile,
            dirs_exist_ok=True,
        )
    except OSError as error:
        raise Invalid("directory_unusable", f"{target} cannot be made: {error.strerror}.") from error
    return Scaffolded(
        directory=str(target),
        config=str(target / "campaign.toml"),
        files=sorted(str(path.relative_to(target)) for path in target.rglob("*") if path.is_file()),
        message="It runs as it is. Point campaign.toml and protocol/cases.py at your own code, then start a campaign "
        "with this config, and check it.",
    )
