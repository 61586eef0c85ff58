from celery import shared_task

from apps.projects import webhooks
from apps.projects.storage import sync


@shared_task(name="projects.call")
def call_webhook(call_id: str) -> None:
    webhooks.call(call_id)


@shared_task(name="projects.sync")
def carry_out_sync(sync_id: str) -> None:
    sync.carry_out(sync_id)
