"""Copy a runnable project and protocol that ship with the program. The CLI does this with no database, too."""

from pathlib import Path

from apps.errors import Conflict, Invalid
from apps.runners.daemon.filesystem import safe_paths
from apps.schemas import Document


class Scaffolded(Document):
    directory: str
    config: str
    files: list[str]
    message: str


def is_free(path: Path) -> bool:
    try:
        return next(path.iterdir(), None) is None
    except FileNotFoundError:
        return True
    except OSError as error:
        raise Invalid("directory_unusable", f"{path} cannot be used as a folder: {error.strerror}.") from error


def write(bundled: Path, target: Path) -> Scaffolded:
    if not is_free(target):
        raise Conflict("directory_exists", f"{target} is not empty. Name a new folder, so that nothing is overwritten.")
    source = Path(bundled, "examples", "starter")
    names = sorted(
        str(path.relative_to(source)) for path in source.rglob("*") if path.is_file() and path.suffix != ".pyc"
    )
    try:
        for name in names:
            with safe_paths.file(str(target / name), write=True) as file:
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


def require_no_earlier_work(repo: Path) -> None:
    if not is_free(repo):
        raise Conflict("directory_exists", f"{repo} holds earlier work. Remove it, or name it as the candidate.")
