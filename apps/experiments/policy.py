"""A Project's default platform, its usage, and its cap on GPU hours."""

from django.db import transaction
from django.db.models import QuerySet

from apps.accounts.users import Caller
from apps.errors import Conflict
from apps.experiments.arguments import PolicyArguments
from apps.experiments.documents import PolicyRecord
from apps.experiments.models import Policy, Resource
from apps.experiments.platforms import registry
from apps.ledger import events
from apps.projects import access
from apps.projects.models import Project, Role
from apps.runners.models import Step


def of(project_id: str) -> Policy:
    return Policy.objects.filter(project=project_id).first() or Policy()


def usage(project_id: str) -> QuerySet[Resource]:
    return Resource.objects.filter(project=project_id, args__isnull=False).exclude(status="rejected")


def gpu_hours(project_id: str) -> float:
    rows = usage(project_id).filter(gpus__gt=0).only("gpus", "started_at", "ended_at")
    commands = Step.objects.filter(
        execution__stream=project_id, execution__id__startswith="cmd_", execution__block__gpus__gt=0
    )
    seconds = sum(gpus * seconds for gpus, seconds in commands.values_list("execution__block__gpus", "seconds"))
    return float(seconds + sum((row.gpus or 0) * row.seconds for row in rows.iterator())) / 3600


def require_room(project_id: str) -> None:
    cap = of(project_id).gpu_hours_cap
    if cap is not None and (used := gpu_hours(project_id)) > cap:
        raise Conflict(
            "gpu_hours_spent", f"The Project has used {used:.2f} of its {cap:g} GPU hours. An owner can raise the cap."
        )


def describe(project: Project) -> PolicyRecord:
    policy, used = of(project.id), gpu_hours(project.id)
    return PolicyRecord(
        default_platform=policy.default_platform, gpu_hours_cap=policy.gpu_hours_cap, gpu_hours_used=used
    )


@transaction.atomic
def change(caller: Caller, project: Project, arguments: PolicyArguments) -> None:
    """Only what was sent."""
    access.require(caller, project, Role.OWNER)
    registry.get(arguments.default_platform)
    changes = arguments.model_dump(exclude_unset=True)
    Policy.objects.update_or_create(project=project, defaults=changes)
    events.append(project.id, project.id, "policy.changed", caller, **changes)
