"""An attempt's steps with their results and logs, for people to read."""

from django.db.models import QuerySet

from apps.accounts.masking import Mask
from apps.campaigns.models import Attempt
from apps.campaigns.schemas import StepRecord
from apps.runners.models import Step
from apps.runners.running import logs

RESULT_CHARACTERS = 10_000


def steps_of(attempt: Attempt) -> QuerySet[Step]:
    return Step.objects.filter(execution__owner=attempt.id)


def record_of(step: Step, mask: Mask) -> StepRecord:
    """A step with its logs, secrets masked. The result stays text, since a script may write invalid JSON."""
    return StepRecord(
        name=step.name,
        exit_code=step.exit_code,
        seconds=step.seconds,
        cpu_seconds=step.usage and step.usage["cpu_seconds"],
        peak_memory=step.usage and step.usage["peak_memory"],
        started_at=step.started_at,
        result=mask.text(logs.stored(step.result_id))[:RESULT_CHARACTERS] if step.result_id else None,
        stdout=mask.text(logs.stored(step.stdout_id)) or None,
        stderr=mask.text(logs.stored(step.stderr_id)) or None,
    )
