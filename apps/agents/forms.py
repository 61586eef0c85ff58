"""The forms only gather text. The arguments that every door shares are what check it."""

import json
from typing import Any

from django import forms

from apps.agents import harness_access, profiles
from apps.agents.arguments import TOKENS_COUNTED, ProfileArguments, TaskArguments
from apps.agents.models import Harness, Profile, Task
from apps.doors.forms import RefusableForm
from apps.errors import Invalid
from apps.ids import new_id
from apps.projects import selection
from apps.projects.models import Project, Session

OFFERED_TASKS = 50


def _same(values: list[str]) -> list[tuple[str, str]]:
    return [(value, value) for value in values]


class TaskForm(RefusableForm):
    prompt = forms.CharField(widget=forms.Textarea({"rows": 8}), label="What the agent should do")
    agent = forms.ChoiceField()
    title = forms.CharField(required=False, help_text="By default, the start of the prompt.")
    directory = forms.CharField(
        required=False, help_text="In the workspace or a granted folder. By default a new, empty one."
    )
    runner = forms.ChoiceField(help_text="Where its experiments run.")
    group = forms.CharField(required=False)
    depends_on = forms.MultipleChoiceField(
        required=False, widget=forms.CheckboxSelectMultiple, label="Start only after"
    )
    max_turns = forms.IntegerField(required=False, label="Stop for attention after this many turns")
    max_tokens = forms.IntegerField(required=False, label="…or this many tokens", help_text=TOKENS_COUNTED)
    request_id = forms.CharField(widget=forms.HiddenInput, initial=lambda: new_id("req"))

    def __init__(self, session: Session, data: Any) -> None:
        super().__init__(data)
        usable = session.tasks.exclude(state__in=[Task.State.FAILED, Task.State.CANCELLED])
        choices = {
            "agent": [
                (profile.id, f"{profile.name} ({profile.harness})") for profile in session.project.profiles.all()
            ],
            "runner": _same(selection.runner_names(session)),
            "depends_on": list(usable.values_list("id", "title")[:OFFERED_TASKS]),
        }
        for name, offered in choices.items():
            self.fields[name].choices = offered  # type: ignore[attr-defined]
        if not choices["depends_on"]:
            del self.fields["depends_on"]

    def arguments(self) -> TaskArguments:
        return TaskArguments.parse(self.given())


class ProfileForm(RefusableForm):
    name = forms.CharField()
    harness = forms.CharField(widget=forms.Select)  # so that one which is not allowed is refused with the reason
    model = forms.CharField(required=False, help_text="By default the one in the settings, or the harness's own.")
    role = forms.ChoiceField(
        choices=Profile.Role.choices, help_text="Main and leader coordinate, and never get experiment tools."
    )
    file_scope = forms.ChoiceField(
        choices=Profile.FileScope.choices,
        help_text="Workspace is the Task's directory. Compute adds the granted folders. "
        "Yolo also lifts the harness's own limits.",
    )
    max_turns = forms.IntegerField(required=False, label="Stop a Task for attention after this many turns")
    max_tokens = forms.IntegerField(required=False, label="…or this many tokens", help_text=TOKENS_COUNTED)
    experiment_mcp = forms.BooleanField(required=False, label="May submit experiments (experimentMcp)")
    resident = forms.BooleanField(
        required=False,
        label="Keep its process between turns",
        help_text="It wakes sooner, and holds memory while it waits.",
    )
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

    field_order = ["name", "harness", "model", "role", "experiment_mcp", "resident", "max_turns", "max_tokens"]

    def __init__(self, project: Project, profile: Profile | None, data: Any) -> None:
        initial = profiles.settings_of(profile).plain() if profile else {}
        initial["mcp_servers"] = json.dumps(initial["mcp_servers"], indent=2) if initial.get("mcp_servers") else ""
        super().__init__(data, initial=initial)
        self.usable = list(harness_access.usable(project.id).values_list("name", flat=True))
        offered = self.usable if Harness.objects.exists() else profiles.NAMED_HARNESSES
        self.fields["harness"].widget.choices = _same(sorted({*offered, *([profile.harness] if profile else [])}))

    def arguments(self) -> ProfileArguments:
        try:
            servers = json.loads(self.cleaned_data["mcp_servers"] or "[]")
        except (ValueError, RecursionError) as error:
            raise Invalid("invalid_json", "Not JSON.", fields={"mcp_servers": f"This is not JSON: {error}."}) from error
        return ProfileArguments.parse(self.given() | {"mcp_servers": servers})
