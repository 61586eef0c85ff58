"""Find out whether a job's code changed between its submission and its start."""

import logging
import math

from django.db import InterfaceError, OperationalError, transaction
from django.utils import timezone

from apps.agents.lifecycle import state
from apps.experiments.lifecycle import handles
from apps.experiments.models import Experiment, Resource
from apps.experiments.provenance import code
from apps.experiments.provenance.records import Recipe, listed
from apps.experiments.rules import code_files
from apps.projects.storage.snapshot_rules import LINK
from apps.runners.transport import connect
from apps.schemas import storable

MAX_CHANGED = 50
PROMPT_SECONDS = 2  # a job that started within this time did not wait in a queue

logger = logging.getLogger(__name__)


def run(resource: Resource) -> None:
    """Call this when a job is first seen to have started, before that is recorded."""
    rows = Experiment.objects.filter(resource=resource.pk, provenance__isnull=False)
    for experiment_id, stored in rows.order_by().values_list("id", "provenance"):
        recipe = Recipe.model_validate(stored)
        if not recipe.snapshot or recipe.changed_before_start is not None:
            continue
        try:
            _check(resource, recipe, recipe.snapshot)
        except (OperationalError, InterfaceError):
            raise
        except Exception as error:  # a job's status is not held back for this
            logger.warning("The code of %s could not be checked: %r", resource.id, error)
            recipe.notes.append("Whether the code changed before the start could not be checked.")
        with transaction.atomic():
            state.lock_project(resource.project_id)
            rows.filter(pk=experiment_id).update(provenance=recipe.plain())


def warning(experiment: Experiment) -> str:
    if changed := (experiment.provenance or {}).get("changed_before_start"):
        return f"Its code changed between submission and start, so it did not run as recorded: {listed(changed)}."
    return ""


def _check(resource: Resource, recipe: Recipe, sha256: str) -> None:
    """Only sources, settings and what the command names count. Another job may rightly rewrite any other file."""
    files = {
        path: list(entry)
        for path, entry in code.files_of(sha256).items()
        if entry.mode != LINK and (code_files.is_source(path) or code_files.is_settings(path) or path in recipe.watched)
    }
    age = (timezone.now() - resource.created_at).total_seconds()
    age = age if resource.folder else timezone.now().timestamp() - recipe.recorded_at
    changed = files and connect(resource.task.runner).changed_files(handles.working_folder(resource), files, age)
    recipe.changed_before_start = []
    if not changed:
        return
    start = handles.span_of(resource)[0]
    # Only a file's last change has a time, so one that changed after the start may have changed before it too.
    later = [path for path, at in changed.items() if (at or math.inf) > start]
    has_waited = start - resource.created_at.timestamp() > PROMPT_SECONDS
    removed = [path for path in later if changed[path] is None] if has_waited else []
    earlier = [*(changed.keys() - later), *removed]
    recipe.changed_before_start = sorted(map(storable, earlier))[:MAX_CHANGED]
    if has_waited and (unsure := [path for path in later if path not in removed]):
        recipe.notes.append(f"Changed since the start, and perhaps before it too: {listed(unsure)}.")
