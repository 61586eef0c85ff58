"""Changes made here go through the same actions as everywhere else, so they keep the rules and leave events."""

from functools import partial
from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest

from apps.accounts.admin_actions import for_each
from apps.accounts.users import Caller, caller_of
from apps.errors import Invalid
from apps.projects import models, organise
from apps.projects.storage import private_paths
from apps.web.admin import DeletingAdmin, ReadOnlyAdmin


def _administrator(caller: Caller) -> Caller:
    """A Caller that needs no membership, since in the admin Django's permissions decide."""
    return Caller(caller.user, at_console=True)


@admin.register(models.Project)
class ProjectAdmin(ReadOnlyAdmin):
    list_display = ["name", "id", "default_for", "created_at"]
    list_filter = ["created_at"]
    search_fields = ["name", "id", "memberships__user__username"]


def _archive(caller: Caller, session: models.Session, archived: bool) -> None:
    organise.set_archived(_administrator(caller), session, archived)


@admin.register(models.Session)
class SessionAdmin(ReadOnlyAdmin):
    list_display = ["title", "id", "project", "archived", "created_at"]
    list_filter = ["archived", "created_at"]
    search_fields = ["title", "id", "project__name"]
    actions = [
        for_each("Archive the selected Sessions", partial(_archive, archived=True), "Archived"),
        for_each("Restore the selected Sessions", partial(_archive, archived=False), "Restored"),
    ]


@admin.register(models.Membership)
class MembershipAdmin(DeletingAdmin):
    list_display = ["user", "project", "role"]
    list_filter = ["role"]
    search_fields = ["user__username", "project__name"]
    autocomplete_fields = ["user", "project"]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["user", "project"] if obj else []

    def save_model(self, request: HttpRequest, obj: models.Membership, form: Any, change: bool) -> None:
        organise.set_role(_administrator(caller_of(request)), obj.project, obj.user, models.Role(obj.role))
        obj.pk = obj.project.memberships.get(user=obj.user).pk

    def delete_model(self, request: HttpRequest, obj: models.Membership) -> None:
        organise.set_role(_administrator(caller_of(request)), obj.project, obj.user, None)


class GrantedRootForm(forms.ModelForm):  # type: ignore[type-arg]
    def clean_path(self) -> str:
        try:
            self.named = self.cleaned_data["path"]
            return organise.check_root(self.named)
        except Invalid as refusal:
            raise forms.ValidationError(refusal.message) from refusal


@admin.register(models.GrantedRoot)
class GrantedRootAdmin(DeletingAdmin):
    form = GrantedRootForm
    list_display = ["path", "project", "read_only"]
    list_filter = ["read_only", ("project", admin.RelatedOnlyFieldListFilter)]
    search_fields = ["path", "project__name"]
    autocomplete_fields = ["project"]

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def save_model(self, request: HttpRequest, obj: models.GrantedRoot, form: Any, change: bool) -> None:
        obj.pk = organise.grant_root(caller_of(request), obj.project, form.named, read_only=obj.read_only).pk

    def delete_model(self, request: HttpRequest, obj: models.GrantedRoot) -> None:
        organise.withdraw_root(caller_of(request), obj)


@admin.register(models.PrivatePath)
class PrivatePathAdmin(DeletingAdmin, ReadOnlyAdmin):
    """Deleting a private path makes it an ordinary part of the folder that holds it."""

    list_display = ["path", "kind", "project", "created_at"]
    list_filter = ["kind"]
    search_fields = ["path", "project__name"]
    deletable = True

    def delete_model(self, request: HttpRequest, obj: models.PrivatePath) -> None:
        private_paths.release(caller_of(request), obj.path)


@admin.register(models.WebhookCall)
class WebhookCallAdmin(ReadOnlyAdmin):
    list_display = ["id", "webhook", "tries", "delivered_at", "problem", "created_at"]
    list_filter = [("delivered_at", admin.EmptyFieldListFilter), "created_at"]
    search_fields = ["id", "webhook__project__name"]


@admin.register(models.Choice)
class ChoiceAdmin(ReadOnlyAdmin):
    list_display = ["host", "project", "session"]
    list_filter = ["host"]
    list_select_related = ["host", "project", "session"]
    search_fields = ["host__name", "project__name", "session__title"]


@admin.register(models.Location)
class LocationAdmin(ReadOnlyAdmin):
    list_display = ["session", "runner", "deleted_at"]
    list_filter = ["runner"]
    search_fields = ["session__title", "session__id"]


@admin.register(models.Sync)
class SyncAdmin(ReadOnlyAdmin):
    list_display = ["id", "direction", "session", "runner", "state", "files", "sent_bytes", "created_at"]
    list_filter = ["state", "direction", "runner"]
    search_fields = ["id", "session__title", "session__id"]
