import json
from typing import Any

from django import forms

from apps.accounts.users import Caller
from apps.agents.arguments import ProfileArguments, TaskArguments
from apps.agents.models import Harness, Profile, Task
from apps.agents.setup import harness_access, profiles
from apps.errors import Invalid
from apps.projects import selection
from apps.projects.models import Project, Session
from apps.runners.models import LOCAL
from apps.web.forms import ArgumentsForm

OFFERED_TASKS = 50


def _choices(values: list[str]) -> list[tuple[str, str]]:
    return [(value, value) for value in values]


class TaskForm(ArgumentsForm):
    agent = forms.ChoiceField()
    runner = forms.ChoiceField(help_text="Where its experiments run.")
    depends_on = forms.MultipleChoiceField(
        required=False, widget=forms.CheckboxSelectMultiple, label="Start only after"
    )

    def __init__(self, caller: Caller, session: Session, data: Any) -> None:
        super().__init__(data)
        self.add_fields(TaskArguments.model_fields, [name for name in TaskArguments.model_fields if name != "parent"])
        usable = session.tasks.filter(standing=False).exclude(state__in=[Task.State.FAILED, Task.State.CANCELLED])
        choices = {
            "agent": [(row.id, f"{row.name} ({row.harness})") for row in session.project.profiles.all()],
            "runner": _choices([LOCAL, *(host.name for host in selection.usable(caller, session))]),
            "depends_on": list(usable.values_list("id", "title")[:OFFERED_TASKS]),
        }
        for name, offered in choices.items():
            self.fields[name].choices = offered  # type: ignore[attr-defined]
        if not choices["depends_on"]:
            del self.fields["depends_on"]

    def arguments(self) -> TaskArguments:
        return TaskArguments.parse(self.given())


class ProfileForm(ArgumentsForm):
    harness = forms.CharField(widget=forms.Select)  # so that one which is not allowed is refused with the reason
    instructions = forms.CharField(
        required=False, widget=forms.Textarea({"rows": 5}), help_text="Given at the start of each Task."
    )
    mcp_servers = forms.CharField(
        required=False,
        widget=forms.Textarea({"rows": 5}),
        label="Other MCP servers",
        help_text='A JSON list, such as [{"name": "papers", "url": "https://…", "headers": {…}, "approve": true}]. '
        "Headers and variables are kept, and not shown again.",
    )

    def __init__(self, project: Project, profile: Profile | None, data: Any) -> None:
        initial = profiles.settings_of(profile).plain() if profile else {}
        initial["mcp_servers"] = json.dumps(initial["mcp_servers"], indent=2) if initial.get("mcp_servers") else ""
        super().__init__(data, initial=initial)
        first = ["name", "harness", "model", "role", "experiment_mcp", "resident", "max_turns", "max_tokens"]
        self.add_fields(ProfileArguments.model_fields, [*first, "file_scope"])
        self.usable = list(harness_access.usable(project.id).values_list("name", flat=True))
        offered = self.usable if Harness.objects.exists() else profiles.NAMED_HARNESSES
        self.fields["harness"].widget.choices = _choices(sorted({*offered, *([profile.harness] if profile else [])}))

    def arguments(self) -> ProfileArguments:
        try:
            servers = json.loads(self.cleaned_data["mcp_servers"] or "[]")
        except (ValueError, RecursionError) as error:
            raise Invalid("invalid_json", "Not JSON.", fields={"mcp_servers": f"This is not JSON: {error}."}) from error
        return ProfileArguments.parse(self.given() | {"mcp_servers": servers})
