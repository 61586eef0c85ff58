from django.contrib import admin

from apps.ledger.models import Duty, Event, Evidence, Request
from apps.web.admin import ReadOnlyAdmin


@admin.register(Event)
class EventAdmin(ReadOnlyAdmin):
    list_display = ["created_at", "kind", "subject", "actor", "stream"]
    list_filter = ["kind", "created_at"]
    search_fields = ["=subject", "=stream", "actor"]


@admin.register(Evidence)
class EvidenceAdmin(ReadOnlyAdmin):
    list_display = ["sha256", "size", "created_at"]
    list_filter = ["created_at"]
    search_fields = ["^sha256"]


@admin.register(Request)
class RequestAdmin(ReadOnlyAdmin):
    list_display = ["request_id", "scope", "created_at"]
    list_filter = ["created_at"]
    search_fields = ["request_id", "scope"]


@admin.register(Duty)
class DutyAdmin(ReadOnlyAdmin):
    list_display = ["name", "lease_holder", "lease_until", "fence"]
    list_filter = ["lease_until"]
    search_fields = ["name", "lease_holder"]
    fields = ["name", "lease_holder", "lease_until", "fence"]
