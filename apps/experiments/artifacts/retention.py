"""Remove the artifacts of runs that ended long ago, if the lab has set a time for that."""

from collections.abc import Iterable
from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from apps.experiments.models import Artifacts
from apps.projects.storage import snapshot


def expired() -> dict[str, int]:
    """Their sizes, by their experiments' ids."""
    if not settings.ARTIFACT_DAYS:
        return {}
    before = timezone.now() - timedelta(days=min(settings.ARTIFACT_DAYS, 36500))
    return dict(Artifacts.objects.filter(files__gt=0, experiment__ended_at__lt=before).values_list("pk", "bytes"))


def evidence_of(experiment_ids: Iterable[str]) -> set[str]:
    manifests = {str(Artifacts.objects.get(pk=one).manifest_id) for one in experiment_ids}
    return manifests | {entry.sha256 for sha256 in manifests for entry in snapshot.load(sha256).values()}


def remove(experiment_id: str) -> None:
    """Its files are then evidence that it no longer cites."""
    note = f"They were removed, since this lab keeps artifacts for {settings.ARTIFACT_DAYS:,} days."
    Artifacts.objects.filter(pk=experiment_id).update(manifest=None, files=0, bytes=0, notes=[note])
