from functools import partial
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html

from apps.accounts.admin_actions import for_each
from apps.accounts.users import Caller
from apps.experiments.arguments import SetupArguments
from apps.experiments.lifecycle import stop, watch
from apps.experiments.models import (
    Account,
    Artifacts,
    Chunk,
    CodeIndex,
    Experiment,
    Feed,
    LogPiece,
    Policy,
    Resource,
    Secret,
    Series,
    Setup,
)
from apps.experiments.platforms import registry
from apps.experiments.setup import platform_status, setups
from apps.runners import transport
from apps.web.admin import ReadOnlyAdmin


@admin.register(Experiment)
class ExperimentAdmin(ReadOnlyAdmin):
    list_display = ["id", "title", "task", "status", "exit_code", "required", "abandon_reason", "created_at"]
    list_filter = ["status", "required", ("abandon_reason", admin.EmptyFieldListFilter), "created_at"]
    search_fields = ["id", "title", "run_id", "group", "task__id"]
    actions = [
        for_each("Cancel the selected experiments", stop.cancel, "Asked to stop"),
        for_each("Abandon the selected experiments", stop.abandon, "Abandoned"),
    ]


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


@admin.register(Artifacts)
class ArtifactsAdmin(ReadOnlyAdmin):
    list_display = ["experiment_id", "files", "bytes", "due_at", "notes"]
    list_filter = [("due_at", admin.EmptyFieldListFilter)]
    search_fields = ["experiment__id", "experiment__title"]
    ordering = ["-bytes"]


@admin.register(CodeIndex)
class CodeIndexAdmin(ReadOnlyAdmin):
    """Deleting one only makes the next submission read its directory again."""

    deletable = True
    list_display = ["directory", "project"]
    list_filter = ["project"]
    search_fields = ["directory"]
    fields = ["directory", "code", "ignored"]


@admin.register(Secret)
class SecretAdmin(ReadOnlyAdmin):
    """Once one is deleted, it is no longer masked in new logs."""

    deletable = True
    list_display = ["project", "created_at"]
    fields = ["project", "created_at"]
    list_filter = ["project"]
    search_fields = ["project__name"]


@admin.register(Feed)
class FeedAdmin(ReadOnlyAdmin):
    list_display = ["resource", "due_at", "log_state", "log_bytes", "skipped", "notes"]
    list_filter = ["log_state", ("due_at", admin.EmptyFieldListFilter)]
    search_fields = ["resource__id", "resource__name"]
    ordering = ["-resource__created_at"]


@admin.register(LogPiece)
class LogPieceAdmin(ReadOnlyAdmin):
    list_display = ["feed_id", "start", "end", "content_id"]
    list_filter = ["feed__log_state"]
    search_fields = ["feed__resource__id"]


@admin.register(Series)
class SeriesAdmin(ReadOnlyAdmin):
    list_display = ["name", "resource", "count", "last_step", "last_text"]
    list_filter = ["resource__status"]
    search_fields = ["name", "resource__id", "resource__name"]


@admin.register(Chunk)
class ChunkAdmin(ReadOnlyAdmin):
    list_display = ["series", "index", "first_step"]
    list_filter = ["series__resource__status"]
    search_fields = ["series__name", "series__resource__id"]


def _switch(caller: Caller, setup: Setup, enabled: bool) -> None:
    setups.change(caller, setup.name, SetupArguments(enabled=enabled))


@admin.register(Setup)
class SetupAdmin(ReadOnlyAdmin):
    """A platform's settings are its own, so they are edited with the form that it describes."""

    list_display = ["name", "enabled", "restricted", "last_checks", "configure"]
    list_filter = ["enabled", "restricted"]
    search_fields = ["name"]
    actions = [
        for_each("Check the connection from the server", lambda by, row: setups.check(by, row.name), "Checked"),
        for_each("Switch the selected platforms on", partial(_switch, enabled=True), "Switched on"),
        for_each("Switch the selected platforms off", partial(_switch, enabled=False), "Switched off"),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Setup]:
        Setup.objects.bulk_create([Setup(name=name) for name in registry.installed()], ignore_conflicts=True)
        return Setup.objects.filter(name__in=registry.installed())

    def last_checks(self, setup: Setup) -> str:
        return " ".join(f"{transport.name_of(runner)}: {found['said']}" for runner, found in setup.checks.items())

    def configure(self, setup: Setup) -> str:
        return format_html('<a href="{}">Configure</a>', reverse("configure-platform", args=[setup.name]))


def _end_back_off(caller: Caller, account: Account) -> None:
    watch.end_back_off(Account.objects.filter(pk=account.pk))


@admin.register(Account)
class AccountAdmin(ReadOnlyAdmin):
    list_display = ["platform", "name", "watched", "polled_at", "failures", "next_try", "error"]
    list_filter = ["platform"]
    search_fields = ["name"]
    actions = [for_each("End the back-off of the selected accounts", _end_back_off, "Due")]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return platform_status.accounts()

    def watched(self, account: Any) -> int:
        return int(account.watched)

    @admin.display(description="failures in a row")
    def failures(self, account: Any) -> int:
        return int(account.failures)

    def next_try(self, account: Any) -> object:
        return account.retry_at


@admin.register(Policy)
class PolicyAdmin(ReadOnlyAdmin):
    list_display = ["project", "default_platform", "gpu_hours_cap"]
    list_filter = ["default_platform"]
    search_fields = ["project__name"]
