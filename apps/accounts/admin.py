from typing import Any

from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.contrib.auth.admin import UserAdmin
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest

from apps.accounts import tokens
from apps.accounts.models import SignInTry, Token, User
from apps.accounts.users import caller_of
from apps.web.admin import DeletingAdmin, ReadOnlyAdmin


@admin.register(User)
class AuditedUserAdmin(DeletingAdmin, UserAdmin):  # type: ignore[type-arg]
    """The user admin, which records an event for each change."""

    def log_addition(self, request: HttpRequest, obj: User, message: Any) -> LogEntry:
        obj.record("user.created", caller_of(request), staff=obj.is_staff, superuser=obj.is_superuser)
        return super().log_addition(request, obj, message)

    @transaction.atomic  # the view that sets a password has no transaction of its own
    def log_change(self, request: HttpRequest, obj: User, message: Any) -> LogEntry:
        entry = super().log_change(request, obj, message)
        rights = {"active": obj.is_active, "staff": obj.is_staff, "superuser": obj.is_superuser}
        obj.record("user.changed", caller_of(request), change=entry.get_change_message(), **rights)
        return entry

    @transaction.atomic
    def delete_model(self, request: HttpRequest, obj: User) -> None:
        obj.record("user.deleted", caller_of(request))
        obj.delete()


@admin.register(Token)
class TokenAdmin(ReadOnlyAdmin):
    _times = ("created_at", "last_used_at", "expires_at", "revoked_at")
    list_display = ["id", "user", "name", "purpose", "project", *_times]
    list_select_related = ["user", "project"]
    list_filter = ["purpose", ("revoked_at", admin.EmptyFieldListFilter), "created_at"]
    search_fields = ["id", "name", "user__username", "project__id", "project__name"]
    fields = ["id", "user", "name", "purpose", "project", "experiment_mcp", *_times]
    actions = ["revoke"]

    def has_delete_permission(self, request: HttpRequest, obj: Token | None = None) -> bool:
        """Allowed, since deleting a user also deletes their tokens."""
        return request.user.has_perm("accounts.delete_token")

    @admin.action(description="Revoke the selected tokens", permissions=["act"])
    def revoke(self, request: HttpRequest, selected: QuerySet[Token]) -> None:
        self.act_on_each(
            request, selected, lambda token: tokens.revoke(token.pk, Token.objects.all(), caller_of(request)), "Revoked"
        )


@admin.register(SignInTry)
class SignInTryAdmin(ReadOnlyAdmin):
    list_display = ["address", "created_at"]
    list_filter = ["created_at"]
    search_fields = ["address"]

    def has_delete_permission(self, request: HttpRequest, obj: SignInTry | None = None) -> bool:
        """Allowed, since deleting the failed tries lifts the rate limit."""
        return request.user.has_perm("accounts.delete_signintry")
