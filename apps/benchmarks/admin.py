from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest

from apps.accounts.users import caller_of
from apps.benchmarks import catalogue
from apps.benchmarks.models import DispatchJob, DispatchRecord, PackFolder
from apps.errors import Refusal
from apps.web.admin import DeletingAdmin, ReadOnlyAdmin


class PackFolderForm(forms.ModelForm):  # type: ignore[type-arg]
    path = forms.CharField(help_text=PackFolder._meta.get_field("path").help_text, widget=forms.TextInput({"size": 80}))

    def clean_path(self) -> str:
        try:
            return str(catalogue.check_folder(self.cleaned_data["path"]))
        except Refusal as refusal:
            raise forms.ValidationError(refusal.message) from refusal


@admin.register(PackFolder)
class PackFolderAdmin(DeletingAdmin):
    form = PackFolderForm
    list_display = ["path", "created_at"]
    list_filter = ["created_at"]
    search_fields = ["path"]

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def save_model(self, request: HttpRequest, obj: PackFolder, form: Any, change: bool) -> None:
        obj.pk = catalogue.register(caller_of(request), obj.path).pk

    def delete_model(self, request: HttpRequest, obj: PackFolder) -> None:
        catalogue.unregister(caller_of(request), obj.path)


@admin.register(DispatchJob)
class DispatchJobAdmin(ReadOnlyAdmin):
    list_display = ["title", "id", "state", "pack", "host", "campaign", "created_by", "created_at"]
    list_filter = ["state", "created_at"]
    search_fields = ["title", "id", "pack", "native_id"]


@admin.register(DispatchRecord)
class DispatchRecordAdmin(ReadOnlyAdmin):
    list_display = ["__str__", "job", "created_by", "created_at"]
    list_filter = ["created_at"]
    search_fields = ["job__title", "job__id"]
