from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from apps.campaigns.attempts import advance
from apps.campaigns.models import Attempt, Campaign, Delivery, Pilot
from apps.web.admin import ReadOnlyAdmin


@admin.register(Campaign)
class CampaignAdmin(ReadOnlyAdmin):
    list_display = ["name", "id", "state", "completed_rounds", "session", "created_by", "created_at"]
    list_filter = ["state", "drifted", "one_off", "created_at"]
    search_fields = ["name", "id", "directory", "session__title", "session__project__name"]


@admin.register(Attempt)
class AttemptAdmin(ReadOnlyAdmin):
    list_display = ["__str__", "campaign", "verdict", "lease_holder", "created_at", "settled_at"]
    list_filter = ["kind", "verdict", ("settled_at", admin.EmptyFieldListFilter), "created_at"]
    search_fields = ["id", "note", "campaign__name", "campaign__id"]
    ordering = ["-created_at"]
    actions = ["wake"]

    @admin.action(description="Have a worker look at the selected pending attempts now", permissions=["act"])
    def wake(self, request: HttpRequest, selected: QuerySet[Attempt]) -> None:
        self.act_on_each(request, selected.filter(verdict=""), lambda attempt: advance.wake(attempt.id), "Enqueued")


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
