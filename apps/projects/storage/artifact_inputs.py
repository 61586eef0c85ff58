"""Give a run's artifacts to other work, as an input that is named `artifact:EXPERIMENT/PATH`."""

from apps.errors import Invalid, NotFound
from apps.ledger import work
from apps.projects.storage import snapshot, transfers
from apps.schemas import ARTIFACT


def place(project_id: str, runner: str, directory: str, named: str) -> str:
    """Copy a file, a folder or all of a run's artifacts below a directory on a Runner, and give the path there."""
    run, _, path = named.removeprefix(ARTIFACT).rstrip("/").partition("/")
    if (sha256 := work.kind_of(run).artifacts(run, project_id)) is None:
        message = f"This Project has no experiment {run[:80]!r}. Name an artifact as {ARTIFACT}EXPERIMENT_ID/PATH."
        raise NotFound("experiment_not_found", message)
    kept = snapshot.load(sha256)
    if not (wanted := snapshot.below(kept, path)):
        raise NotFound("artifact_not_found", f"{run} has no artifact {path!r}. It has: {', '.join(kept)[:300]}.")
    try:
        folder = f"{transfers.own_folder(runner, directory)}/inputs/{snapshot.identity(wanted)[:20]}"
        read_only = {name: entry._replace(mode=entry.mode & 0o555) for name, entry in wanted.items()}
        transfers.put(runner, folder, read_only)
    except OSError as error:
        raise Invalid("invalid_input", f"{named} could not be copied to the Runner: {error}.") from error
    return f"{folder}/{path}".rstrip("/")
