from celery import shared_task
from django.conf import settings
from django.utils.module_loading import import_string

from apps.runners.conda import revisions
from apps.runners.machines import catalog


@shared_task(name="runners.probe")
def probe(host_id: str) -> None:
    catalog.probe_if_due(host_id)


@shared_task(name="runners.settle")
def settle(revision_id: str) -> None:
    revisions.settle(revision_id)


@shared_task(name="reconcile")
def reconcile(scan: str) -> None:
    if scan in settings.SCANS:
        import_string(scan)()
