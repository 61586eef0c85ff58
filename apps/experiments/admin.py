from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from apps.accounts.users import caller_of
from apps.doors.admin import ReadOnlyAdmin
from apps.experiments import stop
from apps.experiments.models import Account, Experiment, Policy, Resource


@admin.register(Experiment)
class ExperimentAdmin(ReadOnlyAdmin):
    list_display = ["id", "title", "task", "status", "exit_code", "required", "abandon_reason", "created_at"]
    list_filter = ["status", "required", ("abandon_reason", admin.EmptyFieldListFilter), "created_at"]
    search_fields = ["id", "title", "run_id", "group", "task__id"]
    actions = ["cancel", "abandon"]

    @admin.action(description="Cancel the selected experiments", permissions=["act"])
    def cancel(self, request: HttpRequest, selected: QuerySet[Experiment]) -> None:
        self.act_on_each(request, selected, lambda row: stop.cancel(caller_of(request), row), "Asked to stop")

    @admin.action(description="Abandon the selected experiments", permissions=["act"])
    def abandon(self, request: HttpRequest, selected: QuerySet[Experiment]) -> None:
        self.act_on_each(request, selected, lambda row: stop.abandon(caller_of(request), row), "Abandoned")


@admin.register(Resource)
class ResourceAdmin(ReadOnlyAdmin):
    list_display = [
        "name",
        "project",
        "account",
        "kind",
        "status",
        "cpus",
        "gpus",
        "started_at",
        "ended_at",
        "failures",
    ]
    list_filter = ["status", "account", "kind"]
    search_fields = ["id", "name", "native_id"]


@admin.register(Account)
class AccountAdmin(ReadOnlyAdmin):
    list_display = ["platform", "name", "lease_holder"]
    list_filter = ["platform"]
    search_fields = ["name"]


@admin.register(Policy)
class PolicyAdmin(ReadOnlyAdmin):
    list_display = ["project", "default_platform", "gpu_hours_cap"]
    list_filter = ["default_platform"]
    search_fields = ["project__name"]
