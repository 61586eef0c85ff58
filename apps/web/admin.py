from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from django.contrib import admin, messages
from django.db.models import Model, QuerySet
from django.http import HttpRequest

from apps.errors import Refusal

M = TypeVar("M", bound=Model)

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin


class DeletingAdmin(ModelAdmin):
    """For one whose `delete_model` calls an action. Django's bulk delete would go round it."""

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> None:
        for row in queryset:
            self.delete_model(request, row)


class ReadOnlyAdmin(ModelAdmin):
    """For records that only the server's own actions may write."""

    show_full_result_count = False

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_act_permission(self, request: HttpRequest) -> bool:
        """For `admin.action(permissions=["act"])`: Django's change permission, though no field can be edited."""
        return super().has_change_permission(request)

    def act_on_each(self, request: HttpRequest, rows: Iterable[M], action: Callable[[M], object], done: str) -> None:
        count = 0
        for row in rows:
            try:
                action(row)
            except Refusal as refusal:
                messages.error(request, f"{row}: {refusal.message}")
            else:
                self.log_change(request, row, done)
                count += 1
        messages.info(request, f"{done}: {count}.")
