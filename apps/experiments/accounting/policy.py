"""A Project's default platform, and its cap on GPU hours."""

from django.db import transaction

from apps.accounts.users import Caller
from apps.errors import Conflict
from apps.experiments.accounting import usage
from apps.experiments.arguments import PolicyArguments
from apps.experiments.models import Policy
from apps.experiments.platforms import registry
from apps.experiments.schemas import PolicyRecord
from apps.ledger import events
from apps.projects import access
from apps.projects.models import Project, Role


def of(project_id: str) -> Policy:
    return Policy.objects.filter(project=project_id).first() or Policy()


def require_room(project_id: str, *, wants_gpus: bool) -> None:
    """Refuse new work once the GPU hours are over the cap. Exactly at the cap, even 0, work without GPUs passes."""
    cap = of(project_id).gpu_hours_cap
    if cap is not None and ((used := usage.gpu_hours(project_id)) > cap or (wants_gpus and used == cap)):
        raise Conflict(
            "gpu_hours_spent", f"The Project has used {used:.2f} of its {cap:g} GPU hours. An owner can raise the cap."
        )


def describe(project: Project) -> PolicyRecord:
    policy, used = of(project.id), usage.gpu_hours(project.id)
    return PolicyRecord(
        default_platform=policy.default_platform, gpu_hours_cap=policy.gpu_hours_cap, gpu_hours_used=used
    )


@transaction.atomic
def change(caller: Caller, project: Project, arguments: PolicyArguments) -> None:
    """Change the fields that were sent."""
    access.require(caller, project, Role.OWNER)
    registry.get(arguments.default_platform)
    changes = arguments.model_dump(exclude_unset=True)
    Policy.objects.update_or_create(project=project, defaults=changes)
    events.append(project.id, project.id, "policy.changed", caller, **changes)
