from django.contrib import admin

from apps.accounts.admin_actions import for_each
from apps.accounts.users import Caller
from apps.campaigns.attempts import advance
from apps.campaigns.models import Attempt, Campaign, Delivery, Pilot
from apps.errors import Conflict
from apps.web.admin import ReadOnlyAdmin


@admin.register(Campaign)
class CampaignAdmin(ReadOnlyAdmin):
    list_display = ["name", "id", "state", "completed_rounds", "session", "created_by", "created_at"]
    list_filter = ["state", "drifted", "one_off", "created_at"]
    search_fields = ["name", "id", "directory", "session__title", "session__project__name"]


def _wake(caller: Caller, attempt: Attempt) -> None:
    if attempt.verdict:
        raise Conflict("attempt_settled", "It has its verdict.")
    advance.wake(attempt.id)


@admin.register(Attempt)
class AttemptAdmin(ReadOnlyAdmin):
    list_display = ["__str__", "campaign", "verdict", "stage", "runner", "lease_holder", "created_at", "settled_at"]
    list_filter = ["kind", "verdict", ("settled_at", admin.EmptyFieldListFilter), "created_at"]
    search_fields = ["id", "note", "campaign__name", "campaign__id"]
    ordering = ["-created_at"]
    actions = [for_each("Have a worker look at the selected pending attempts now", _wake, "Enqueued")]


@admin.register(Delivery)
class DeliveryAdmin(ReadOnlyAdmin):
    list_display = ["context_id", "campaign", "round", "created_by", "created_at"]
    list_filter = ["created_at"]
    search_fields = ["campaign__name", "campaign__id", "=context__sha256"]


@admin.register(Pilot)
class PilotAdmin(ReadOnlyAdmin):
    list_display = ["task", "campaign", "created_at"]
    list_filter = ["task__state", "created_at"]
    search_fields = ["campaign__name", "campaign__id", "task__id"]
