from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html

from apps.accounts.users import caller_of
from apps.experiments.arguments import SetupArguments
from apps.experiments.lifecycle import stop, watch
from apps.experiments.models import Account, Experiment, Policy, Resource, Setup
from apps.experiments.platforms import registry
from apps.experiments.setup import platform_status, setups
from apps.runners import transport
from apps.web.admin import ReadOnlyAdmin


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


@admin.register(Setup)
class SetupAdmin(ReadOnlyAdmin):
    """A platform's settings are its own, so they are edited with the form that it describes."""

    list_display = ["name", "enabled", "restricted", "last_checks", "configure"]
    list_filter = ["enabled", "restricted"]
    search_fields = ["name"]
    actions = ["check_connection", "switch_on", "switch_off"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Setup]:
        Setup.objects.bulk_create([Setup(name=name) for name in registry.installed()], ignore_conflicts=True)
        return Setup.objects.filter(name__in=registry.installed())

    def last_checks(self, setup: Setup) -> str:
        return " ".join(f"{transport.name_of(runner)}: {found['said']}" for runner, found in setup.checks.items())

    def configure(self, setup: Setup) -> str:
        return format_html('<a href="{}">Configure</a>', reverse("configure-platform", args=[setup.name]))

    @admin.action(description="Check the connection from the server", permissions=["act"])
    def check_connection(self, request: HttpRequest, selected: QuerySet[Setup]) -> None:
        self.act_on_each(request, selected, lambda row: setups.check(caller_of(request), row.name), "Checked")

    @admin.action(description="Switch the selected platforms on", permissions=["act"])
    def switch_on(self, request: HttpRequest, selected: QuerySet[Setup]) -> None:
        self._switch(request, selected, SetupArguments(enabled=True), "Switched on")

    @admin.action(description="Switch the selected platforms off", permissions=["act"])
    def switch_off(self, request: HttpRequest, selected: QuerySet[Setup]) -> None:
        self._switch(request, selected, SetupArguments(enabled=False), "Switched off")

    def _switch(self, request: HttpRequest, selected: QuerySet[Setup], changes: SetupArguments, done: str) -> None:
        self.act_on_each(request, selected, lambda row: setups.change(caller_of(request), row.name, changes), done)


@admin.register(Account)
class AccountAdmin(ReadOnlyAdmin):
    list_display = ["platform", "name", "watched", "polled_at", "failures", "next_try", "error"]
    list_filter = ["platform"]
    search_fields = ["name"]
    actions = ["retry"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return platform_status.accounts()

    def watched(self, account: Any) -> int:
        return int(account.watched)

    @admin.display(description="failures in a row")
    def failures(self, account: Any) -> int:
        return int(account.failures)

    def next_try(self, account: Any) -> object:
        return account.retry_at

    @admin.action(description="End the back-off of the selected accounts", permissions=["act"])
    def retry(self, request: HttpRequest, selected: QuerySet[Account]) -> None:
        self.act_on_each(request, selected, lambda row: watch.end_back_off(Account.objects.filter(pk=row.pk)), "Due")


@admin.register(Policy)
class PolicyAdmin(ReadOnlyAdmin):
    list_display = ["project", "default_platform", "gpu_hours_cap"]
    list_filter = ["default_platform"]
    search_fields = ["project__name"]
