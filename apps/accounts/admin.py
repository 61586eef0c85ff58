from django.contrib import admin
from django.contrib.auth.admin import UserAdmin
from django.db.models import QuerySet
from django.http import HttpRequest

from apps.accounts import tokens
from apps.accounts.models import SignInTry, Token, User
from apps.accounts.users import caller_of
from apps.doors.admin import ReadOnlyAdmin

admin.site.register(User, UserAdmin)


@admin.register(Token)
class TokenAdmin(ReadOnlyAdmin):
    list_display = ["id", "user", "name", "purpose", "created_at", "last_used_at", "expires_at", "revoked_at"]
    list_filter = ["purpose", ("revoked_at", admin.EmptyFieldListFilter), "created_at"]
    search_fields = ["id", "name", "user__username"]
    fields = [
        "id",
        "user",
        "name",
        "purpose",
        "experiment_mcp",
        "created_at",
        "last_used_at",
        "expires_at",
        "revoked_at",
    ]
    actions = ["revoke"]

    def has_delete_permission(self, request: HttpRequest, obj: Token | None = None) -> bool:
        """Or no user who ever had a token could be deleted."""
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
        """Deleting them lifts the limit."""
        return request.user.has_perm("accounts.delete_signintry")
