"""List and fetch a run's artifacts."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from apps import deadlines
from apps.errors import Conflict, NotFound
from apps.experiments.artifacts import keeping
from apps.experiments.models import Artifacts, Experiment
from apps.experiments.provenance import held_out
from apps.ledger import waiting
from apps.projects.storage import snapshot
from apps.projects.storage.snapshot import Entry, Manifest
from apps.schemas import Document


class ArtifactFile(Document):
    path: str
    size: int
    sha256: str


class RunArtifacts(Document):
    state: Literal["none", "waiting", "keeping", "kept"] = Field(description="They are kept once the run has ended.")
    count: int = Field(0, description="Of the files below the path.")
    bytes: int = 0
    files: list[ArtifactFile] = []
    notes: list[str] = Field([], description="What was not kept, and why.")


def listing(experiment: Experiment, path: str = "", wait_seconds: float = 0) -> RunArtifacts:
    row = _row(experiment.id, wait_seconds)
    if row is None:
        is_expected = not experiment.has_ended and (experiment.provenance or {}).get("outputs")
        return RunArtifacts(state="waiting" if is_expected else "none")
    kept = snapshot.below(_files(experiment, row), path.strip("/"))
    files = [ArtifactFile(path=name, size=one.size, sha256=one.sha256) for name, one in sorted(kept.items())]
    size = sum(file.size for file in files)
    return RunArtifacts(
        state="keeping" if row.due_at else "kept", count=len(files), bytes=size, files=files, notes=row.notes
    )


def entry(experiment: Experiment, path: str) -> Entry:
    row = _row(experiment.id, 0)
    if not (found := row and _files(experiment, row).get(path)):
        raise NotFound("artifact_not_found", f"It has no artifact {path[:200]!r}.")
    return found


def manifest_for_input(experiment_id: str, project_id: str) -> str | None:
    """If no worker has kept them yet, this does."""
    if not (experiment := Experiment.objects.filter(pk=experiment_id, resource__project=project_id).first()):
        return None
    keeping.keep(experiment_id)
    row = _row(experiment_id, deadlines.MAX_WAIT_SECONDS / 2)
    if not experiment.has_ended or (row and row.due_at):
        raise Conflict(
            "artifacts_not_ready", f"The artifacts of {experiment_id} have not been kept yet. Wait for them."
        )
    if not (row and row.manifest_id and row.files):
        why = " ".join(row.notes) if row else "It declared no outputs."
        raise NotFound("artifact_not_found", f"{experiment_id} has no artifacts. {why}")
    return snapshot.store(_files(experiment, row))


def _files(experiment: Experiment, row: Artifacts) -> Manifest:
    folder = Path(experiment.task.directory, experiment.resource.folder)
    return held_out.without(snapshot.load(row.manifest_id), [str(folder)]) if row.manifest_id else {}


def _row(experiment_id: str, wait_seconds: float) -> Artifacts | None:
    rows = Artifacts.objects.filter(pk=experiment_id)
    if wait_seconds:
        waiting.until(lambda: not rows.filter(due_at__isnull=False).exists(), wait_seconds, [experiment_id])
    return rows.first()
