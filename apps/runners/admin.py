from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from apps.accounts.users import caller_of
from apps.doors.admin import ReadOnlyAdmin
from apps.runners import executions
from apps.runners.models import Execution, Step


@admin.register(Execution)
class ExecutionAdmin(ReadOnlyAdmin):
    list_display = ["id", "state", "runner", "steps_done", "subject", "created_at", "ended_at"]
    list_filter = ["state", "runner", "created_at"]
    search_fields = ["id", "=owner", "=subject"]
    ordering = ["-created_at"]
    actions = ["cancel"]

    @admin.action(description="Cancel the selected Executions", permissions=["act"])
    def cancel(self, request: HttpRequest, selected: QuerySet[Execution]) -> None:
        self.act_on_each(request, selected, lambda row: executions.cancel(caller_of(request), row), "Asked to end")


@admin.register(Step)
class StepAdmin(ReadOnlyAdmin):
    list_display = ["name", "execution_id", "exit_code", "seconds", "started_at"]
    list_filter = ["exit_code", "started_at"]
    search_fields = ["name", "execution__id"]
    ordering = ["-id"]
