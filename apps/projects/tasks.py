from celery import shared_task

from apps.projects import webhooks


@shared_task(name="projects.call")
def call_webhook(call_id: str) -> None:
    webhooks.call(call_id)


@shared_task(name="projects.sweep")
def sweep() -> None:
    webhooks.sweep()
