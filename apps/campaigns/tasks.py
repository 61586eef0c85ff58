from celery import shared_task

from apps.campaigns import status
from apps.campaigns.attempts import advance
from apps.campaigns.models import Campaign


@shared_task(name="campaigns.advance")
def advance_attempt(attempt_id: str) -> None:
    advance.advance(attempt_id)


@shared_task(name="campaigns.write_folder")
def write_folder(campaign_id: str) -> None:
    status.write_folder(Campaign.objects.get(pk=campaign_id))
