import shlex
from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.admin.widgets import FilteredSelectMultiple
from django.db.models import QuerySet
from django.http import HttpRequest

from apps.accounts.users import caller_of
from apps.agents.arguments import HarnessArguments, ResumeArguments, variables
from apps.agents.lifecycle import control
from apps.agents.models import Awaited, Closure, Harness, Notification, Preferences, Profile, Receipt, Task, Turn
from apps.agents.setup import connectors, harness_access, profiles
from apps.errors import Refusal
from apps.projects.models import Project
from apps.web.admin import ModelAdmin, ReadOnlyAdmin
from apps.web.forms import LinesField


class ProjectsField(forms.ModelMultipleChoiceField):  # type: ignore[type-arg]
    def label_from_instance(self, obj: Project) -> str:
        """Show the id too, since Projects' names are not unique."""
        return f"{obj.name} ({obj.id})"


class HarnessForm(forms.ModelForm):  # type: ignore[type-arg]
    program = forms.CharField(
        widget=forms.TextInput({"size": 80}), help_text="Its full path, and any arguments, quoted as in a shell."
    )
    variables = LinesField(
        required=False,
        widget=forms.Textarea({"rows": 4, "autocomplete": "off"}),
        help_text="NAME=value on each line, such as its API key. These replace all that it has, and are never shown "
        "again. Leave this empty to keep them.",
    )
    folders = LinesField(
        required=False,
        widget=forms.Textarea({"rows": 2}),
        help_text="Folders that it needs, to be shown in its sandbox. One on each line.",
    )
    allowed_projects = ProjectsField(
        Project.objects.all(),
        required=False,
        widget=FilteredSelectMultiple("Projects", is_stacked=False),
        label="",  # its fieldset has the heading, since the widget would put a label on its right
        help_text="Their editors can spend its keys, and their agents can read them. "
        "A Project whose editors and owners are all staff need not be chosen.",
    )
    allow_every_project = forms.BooleanField(
        required=False, label="Every Project may use it", help_text="Any user can make a Project."
    )

    class Meta:
        model = Harness
        fields = ["name", "protocol", "config"]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial.update(program=shlex.join(self.instance.command or []), folders="\n".join(self.instance.reads))
        if self.instance.pk:
            listed = harness_access.listed_ids(self.instance)
            self.initial.update(allowed_projects=listed, allow_every_project=self.instance.every_project)

    def clean(self) -> None:
        given = self.cleaned_data
        if self.errors:
            return
        try:
            self.arguments = HarnessArguments.parse(
                {
                    "name": given.get("name", self.instance.name),
                    "protocol": given["protocol"],
                    "config": given["config"],
                    "command": shlex.split(given["program"]),
                    "environment": variables(given["variables"]) if given["variables"] else None,
                    "reads": given["folders"],
                    "projects": [project.id for project in given["allowed_projects"]],
                    "every_project": given["allow_every_project"],
                }
            )
            profiles.check_harness(self.arguments)
        except (Refusal, ValueError) as error:
            raise forms.ValidationError(str(error)) from error


@admin.register(Harness)
class HarnessAdmin(ModelAdmin):
    form = HarnessForm
    fieldsets = [
        (None, {"fields": ["name", "protocol", "program", "variables", "variable_names", "config", "folders"]}),
        ("Projects that may use it", {"fields": ["allowed_projects", "allow_every_project"]}),
    ]
    list_display = ["name", "protocol", "command", "allowed_to"]
    list_filter = ["protocol"]
    search_fields = ["name"]
    actions = None

    def get_queryset(self, request: HttpRequest) -> QuerySet[Harness]:
        return Harness.objects.prefetch_related("projects")

    @admin.display(description="Projects that may use it")
    def allowed_to(self, harness: Harness) -> str:
        if harness.every_project:
            return "Every Project"
        return ", ".join(map(str, harness.projects.all())) or "Only those of staff"

    def get_readonly_fields(self, request: HttpRequest, obj: Harness | None = None) -> list[str]:
        return ["variable_names", "name"] if obj else ["variable_names"]

    @admin.display(description="Variables that are set")
    def variable_names(self, harness: Harness) -> str:
        try:
            return ", ".join(profiles.describe_harness(harness).environment) if harness.command else ""
        except Refusal as refusal:
            return refusal.message

    def save_model(self, request: HttpRequest, obj: Harness, form: HarnessForm, change: bool) -> None:
        profiles.set_harness(caller_of(request), form.arguments)

    def delete_model(self, request: HttpRequest, obj: Harness) -> None:
        profiles.remove_harness(caller_of(request), obj.name)


@admin.register(Profile)
class ProfileAdmin(ReadOnlyAdmin):
    list_display = ["name", "project", "harness", "model", "role", "resident", "file_scope", "experiment_mcp"]
    list_filter = ["harness", "role", "experiment_mcp"]
    search_fields = ["id", "name"]


@admin.register(Preferences)
class PreferencesAdmin(ReadOnlyAdmin):
    list_display = ["project", "session", "model", "connector_names", "skills", "changed_at"]
    readonly_fields = ["connector_names", "changed_at"]
    list_filter = ["changed_at", ("session", admin.EmptyFieldListFilter)]
    list_select_related = ["project", "session"]
    search_fields = ["project__id", "project__name", "session__id", "session__title", "model"]

    @admin.display(description="Connectors")
    def connector_names(self, row: Preferences) -> str | None:
        try:
            names = [server["name"] for server in connectors.unseal(row.sealed_connectors or "")]
        except Refusal as refusal:
            return refusal.message
        return None if row.sealed_connectors is None else ", ".join(names) or "None"


@admin.register(Task)
class TaskAdmin(ReadOnlyAdmin):
    list_display = ["id", "title", "project", "profile", "state", "attention_code", "created_at"]
    list_filter = ["state", "attention_code", "created_at"]
    list_select_related = ["project", "profile"]
    search_fields = ["id", "title", "native_id"]
    actions = ["resume", "cancel"]

    @admin.action(description="Resume the selected Tasks", permissions=["act"])
    def resume(self, request: HttpRequest, selected: QuerySet[Task]) -> None:
        caller = caller_of(request)
        self.act_on_each(request, selected, lambda task: control.resume(caller, task, ResumeArguments()), "Resumed")

    @admin.action(description="Cancel the selected Tasks", permissions=["act"])
    def cancel(self, request: HttpRequest, selected: QuerySet[Task]) -> None:
        self.act_on_each(request, selected, lambda task: control.cancel(caller_of(request), task), "Cancelled")


@admin.register(Turn)
class TurnAdmin(ReadOnlyAdmin):
    list_display = ["id", "task", "number", "purpose", "state", "input_tokens", "output_tokens", "created_at"]
    list_filter = ["state", "purpose", "resident"]
    search_fields = ["id", "task__id"]


@admin.register(Notification)
class NotificationAdmin(ReadOnlyAdmin):
    list_display = ["id", "task", "state", "tries", "created_at"]
    list_filter = ["state", "created_at"]
    search_fields = ["id", "task__id"]
    ordering = ["-created_at"]
    actions = ["redeliver", "abandon"]

    @admin.action(description="Redeliver the selected notifications", permissions=["act"])
    def redeliver(self, request: HttpRequest, selected: QuerySet[Notification]) -> None:
        self.act_on_each(request, selected, lambda row: control.redeliver(caller_of(request), row), "Queued again")

    @admin.action(description="Abandon the selected notifications", permissions=["act"])
    def abandon(self, request: HttpRequest, selected: QuerySet[Notification]) -> None:
        self.act_on_each(request, selected, lambda row: control.abandon(caller_of(request), row), "Abandoned")


@admin.register(Awaited)
class AwaitedAdmin(ReadOnlyAdmin):
    list_display = ["target_id", "title", "task", "required", "status", "finished_at"]
    list_filter = ["required", "status"]
    search_fields = ["target_id", "task__id"]


@admin.register(Receipt)
class ReceiptAdmin(ReadOnlyAdmin):
    list_display = ["id", "task", "source", "native_id", "created_at"]
    list_filter = ["source"]
    search_fields = ["task__id", "native_id"]


@admin.register(Closure)
class ClosureAdmin(ReadOnlyAdmin):
    list_display = ["project", "group", "task", "created_at"]
    list_filter = ["created_at"]
    search_fields = ["group", "project__name"]
