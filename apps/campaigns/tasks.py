from celery import shared_task

from apps.campaigns import advance


@shared_task(name="campaigns.advance")
def advance_attempt(attempt_id: str) -> None:
    advance.advance(attempt_id)
