from celery import shared_task

from apps.methods.execution import running


@shared_task(name="methods.advance")
def advance(job_id: str) -> None:
    running.advance(job_id)
