from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from apps.accounts.users import caller_of
from apps.runners.machines import catalog
from apps.runners.models import Environment, Execution, Host, PackageSources, Revision, Sharing, Step
from apps.runners.running import executions
from apps.web.admin import DeletingAdmin, ReadOnlyAdmin


@admin.register(Host)
class HostAdmin(DeletingAdmin, ReadOnlyAdmin):
    """A machine is added and edited on the Machines page, where its host key can be checked."""

    list_display = ["name", "kind", "address", "state", "restricted", "clock_offset_ms", "probed_at"]
    list_filter = ["state", "kind", "restricted"]
    search_fields = ["name", "id", "address"]
    exclude = ["sealed_secrets"]
    actions = ["probe"]

    @admin.action(description="Probe the selected machines", permissions=["act"])
    def probe(self, request: HttpRequest, selected: QuerySet[Host]) -> None:
        self.act_on_each(request, selected, lambda row: catalog.probe(caller_of(request), row), "Connected")

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm("runners.delete_host")

    def get_deleted_objects(
        self, objs: Any, request: HttpRequest
    ) -> tuple[list[str], dict[str, int], set[str], list[str]]:
        for host in objs:
            catalog.require_deletable(host)
        return [str(host) for host in objs], {"machines": len(objs)}, set(), []

    def delete_model(self, request: HttpRequest, obj: Host) -> None:
        catalog.delete(caller_of(request), obj)


@admin.register(Sharing)
class SharingAdmin(ReadOnlyAdmin):
    """Read-only: sharing is changed on the Machines page."""

    list_display = ["runner", "read_only_folders", "allow_unsandboxed"]
    list_filter = ["allow_unsandboxed"]
    search_fields = ["runner"]


@admin.register(PackageSources)
class PackageSourcesAdmin(ReadOnlyAdmin):
    list_display = ["conda_channels", "pip_index_url"]
    list_filter = ["pip_index_url"]
    search_fields = ["pip_index_url"]


@admin.register(Environment)
class EnvironmentAdmin(ReadOnlyAdmin):
    list_display = ["name", "runner", "language", "created_by", "deleted", "created_at"]
    list_filter = ["language", "runner", "deleted"]
    search_fields = ["name", "id"]


@admin.register(Revision)
class RevisionAdmin(ReadOnlyAdmin):
    list_display = ["id", "environment", "number", "action", "state", "on_disk", "created_at"]
    list_filter = ["state", "action", "on_disk"]
    search_fields = ["id", "environment__name"]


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
