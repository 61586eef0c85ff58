from celery import shared_task

from apps.ledger import hints
from apps.runners import catalog, health, revisions
from apps.runners.models import Revision


@shared_task(name="runners.probe")
def probe(host_id: str) -> None:
    catalog.look_after(host_id)


@shared_task(name="runners.settle")
def settle(revision_id: str) -> None:
    revisions.settle(revision_id)


@shared_task(name="runners.sweep")
def sweep() -> None:
    health.sweep()
    for revision_id in Revision.objects.filter(state=Revision.State.BUILDING).values_list("id", flat=True):
        hints.nudge("runners.settle", revision_id)
