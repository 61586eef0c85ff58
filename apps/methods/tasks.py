from celery import shared_task

from apps.methods import recall, running


@shared_task(name="methods.advance")
def advance(job_id: str) -> None:
    running.advance(job_id)


@shared_task(name="methods.sweep")
def sweep() -> None:
    running.sweep()


@shared_task(name="methods.embed")
def embed() -> None:
    recall.catch_up()
