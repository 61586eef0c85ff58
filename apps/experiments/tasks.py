from celery import shared_task

from apps.experiments import watch


@shared_task(name="experiments.poll")
def poll(account_id: str) -> None:
    watch.poll(int(account_id))


@shared_task(name="experiments.sweep")
def sweep() -> None:
    watch.sweep()
