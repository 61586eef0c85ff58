from collections.abc import Callable
from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.text import slugify

from apps.accounts.users import Caller, caller_of
from apps.errors import Refusal
from apps.web.admin import ModelAdmin


def for_each(description: str, act: Callable[[Caller, Any], object], done: str) -> Callable[..., None]:
    """An admin action that calls `act(caller, row)` for each selected row. A refusal does not stop the others."""

    @admin.action(description=description, permissions=["act"])
    def action(model_admin: ModelAdmin, request: HttpRequest, selected: QuerySet[Any]) -> None:
        count = 0
        for row in selected:
            try:
                act(caller_of(request), row)
            except Refusal as refusal:
                messages.error(request, f"{row}: {refusal.message}")
            else:
                model_admin.log_change(request, row, done)
                count += 1
        messages.info(request, f"{done}: {count}.")

    action.__name__ = slugify(done)  # its value in the form
    return action
