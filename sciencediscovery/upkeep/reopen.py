"""Make a restored database agree with the data directory that it now has."""

import contextlib
import json
import re
from datetime import datetime
from pathlib import Path

from django.apps import apps
from django.conf import settings
from django.db import models, transaction
from django.db.models.functions import Concat, Substr

from apps.campaigns import status
from apps.campaigns.models import Campaign
from apps.campaigns.storage import folder
from apps.methods.models import Scope
from apps.projects.storage import private_paths
from apps.runners.conda import environments
from apps.runners.daemon.filesystem import safe_paths
from apps.runners.daemon.filesystem.files import remove
from apps.runners.models import LOCAL, Execution
from apps.runners.running import executions
from apps.schemas import Document
from apps.sweeps.lifecycle.stop import start_no_more
from apps.sweeps.models import Sweep
from sciencediscovery.upkeep.archive import Manifest

ATTEMPTS = ("rounds/*", "checks/*", "profiles/*", "final*", "run")  # in a campaign's folder


class Report(Document):
    home: str
    made_at: datetime
    moved_from: str | None
    lost_executions: list[str]
    environments_to_rebuild: list[str]
    campaign_folders_missing: list[str]
    attempts_to_move_aside: list[str]


def reopen(manifest: Manifest) -> Report:
    moved = manifest.home != str(settings.HOME)
    if moved:
        _move_paths(manifest.home)
        if not settings.HOME.is_relative_to(manifest.home):  # the old lab may still be there, with the same secret key
            private_paths.add(manifest.home, private_paths.Kind.SECRET)
    # Even one that had not started may have run after the backup, and nothing may run twice.
    lost = list(Execution.objects.filter(runner=LOCAL, state__in=Execution.LIVE).values_list("id", flat=True))
    executions.write_off(LOCAL)
    for sweep in Sweep.objects.filter(due_at__isnull=False):  # its next trials may have run after the backup too
        start_no_more(sweep, Sweep.Status.STOPPED, "The lab was restored from a backup.")
    missing, later = list[str](), list[str]()
    for campaign in Campaign.objects.all():
        if not folder.is_present(campaign):
            if not campaign.needs_no_folder:
                missing.append(campaign.directory)
        elif campaign.path.is_relative_to(settings.HOME):
            for path in _later_attempts(campaign):
                remove(str(path))
            status.write_folder(campaign)
        else:  # not ours to change
            later += map(str, _later_attempts(campaign))
    return Report(
        home=str(settings.HOME),
        made_at=manifest.created_at,
        moved_from=manifest.home if moved else None,
        lost_executions=lost,
        environments_to_rebuild=environments.write_off(LOCAL),
        campaign_folders_missing=missing,
        attempts_to_move_aside=later,
    )


@transaction.atomic
def _move_paths(old_home: str) -> None:
    """Rewrite stored paths to the new home, or this lab would write into the old one. Other JSON is history."""
    old, new = (json.dumps(f"{home}/")[1:-1] for home in (old_home, settings.HOME))
    # These say where future work finds its files. The plan that was frozen under a hash stays in the evidence store.
    for rows, column in ((Campaign.objects, "plan_json"), (Scope.objects, "surroundings")):
        for key, value in list(rows.values_list("pk", column)):
            if (moved := re.sub(f'(?<=[":=]){re.escape(old)}', lambda _: new, text := json.dumps(value))) != text:
                rows.filter(pk=key).update(**{column: json.loads(moved)})
    for model in apps.get_models():
        for field in model._meta.local_concrete_fields:
            if isinstance(field, models.CharField | models.TextField):
                inside = model._base_manager.filter(**{f"{field.name}__startswith": f"{old_home}/"})
                rest = Substr(field.name, len(old_home) + 1)
                inside.update(**{field.name: Concat(models.Value(str(settings.HOME)), rest, output_field=field)})


def _later_attempts(campaign: Campaign) -> list[Path]:
    """The folders of attempts that settled after the database was copied. They would block this lab's own."""
    known, later = set(campaign.attempts.exclude(verdict="").values_list("id", flat=True)), []
    for path in sorted(path for pattern in ATTEMPTS for path in campaign.path.glob(pattern)):
        observation = f"{path}/observation.json"
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError), safe_paths.file(observation) as file:
            if json.load(file)["attempt_id"] not in known:
                later.append(path)
    return later
