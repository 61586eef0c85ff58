"""Copy a runnable project and protocol that ship with the program."""

from pathlib import Path

from django.conf import settings

from apps.accounts.users import Caller
from apps.campaigns import folder
from apps.campaigns.arguments import ScaffoldArguments
from apps.campaigns.documents import Scaffolded
from apps.errors import Conflict, Invalid
from apps.projects import organise, workspace
from apps.runners.daemon import beneath


def scaffold(caller: Caller, arguments: ScaffoldArguments) -> Scaffolded:
    target = workspace.resolve(caller, organise.session_for_work(caller, arguments.session), arguments.directory)
    if not folder.is_free(target):
        raise Conflict("directory_exists", f"{target} is not empty. Name a new folder, so that nothing is overwritten.")
    source = Path(settings.BUNDLED, "examples", "starter")
    names = sorted(
        str(path.relative_to(source)) for path in source.rglob("*") if path.is_file() and path.suffix != ".pyc"
    )
    try:
        for name in names:
            with beneath.file(str(target / name), write=True) as file:
                file.write((source / name).read_bytes())
    except OSError as error:
        raise Invalid("directory_unusable", f"{target} cannot be made: {error.strerror}.") from error
    return Scaffolded(
        directory=str(target),
        config=str(target / "campaign.toml"),
        files=names,
        message="It runs as it is. Point campaign.toml and protocol/cases.py at your own code, then start a campaign "
        "with this config, and check it.",
    )
