from django.contrib import admin

from apps.knowledge.models import Document, Passage, Vector
from apps.web.admin import ReadOnlyAdmin


@admin.register(Document)
class DocumentAdmin(ReadOnlyAdmin):
    list_display = ["name", "version", "project", "passage_count", "current", "embedded_with", "embedding_problem"]
    list_filter = ["current", "embedded_with", "created_at"]
    search_fields = ["id", "name", "source", "=content__sha256"]


@admin.register(Passage)
class PassageAdmin(ReadOnlyAdmin):
    list_display = ["document", "number", "heading", "page"]
    list_filter = ["document__project"]
    search_fields = ["document__name", "=document__id"]


@admin.register(Vector)
class VectorAdmin(ReadOnlyAdmin):
    list_display = ["passage_id", "model"]
    list_filter = ["model"]
    search_fields = ["passage__document__name"]
