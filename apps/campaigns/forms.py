"""The start form. It only lays out the fields: they, and their checks, are those of every other door."""

from typing import Any

from django import forms

from apps.campaigns.arguments import StartWithConfig
from apps.documents import choices_of
from apps.doors.forms import label
from apps.errors import Refusal

GROUPS = {
    "Code": ["name", "repo", "include"],
    "Protocol": ["protocol", "measure_command", "quality_command", "scope"],
    "Metric": ["metric_key", "direction", "metric_unit", "metric_format", "min_improvement_pct", "guard"],
    "Defences": ["output_key", "holdout", "answers", "score_command", "allow_setup_cost", "network"],
    "Budget": ["rounds", "max_minutes"],
    "Machine": ["runner", "environment", "gpus", "shared", "pairing"],
}
MORE = "More settings"
LISTS = ("include", "cache_dir", "env", "input", "guard")
FIELDS = {name: field for name, field in StartWithConfig.model_fields.items() if name not in ("session", "request_id")}


class StartForm(forms.Form):
    request_id = forms.CharField(widget=forms.HiddenInput, required=False)  # a double click starts one campaign

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name, field in FIELDS.items():
            hint = str(field.description) + (" One on each line." if name in LISTS else "")
            default = "required" if field.is_required() else str(field.default or "")
            widget: forms.Widget = forms.TextInput({"placeholder": default, "spellcheck": "false"})
            if choices := choices_of(field.annotation):
                widget = forms.Select(choices=[("", default or "—"), *((c, c) for c in choices if c != default)])
            elif field.annotation is bool:
                widget = forms.Select(choices=[("", "no"), ("yes", "yes")])
            elif name in (*LISTS, "scope"):
                widget = forms.Textarea({"rows": 2, "placeholder": default})
            self.fields[name] = forms.CharField(label=label(name), help_text=hint, required=False, widget=widget)

    def groups(self) -> list[tuple[str, list[forms.BoundField]]]:
        grouped = [name for names in GROUPS.values() for name in names]
        groups = {**GROUPS, MORE: [name for name in FIELDS if name not in grouped]}
        return [(title, [self[name] for name in names]) for title, names in groups.items()]

    def more_is_open(self) -> bool:
        return any(field.errors for field in self.groups()[-1][1])

    def values(self) -> dict[str, Any]:
        return {
            name: [line.strip() for line in value.splitlines() if line.strip()] if name in LISTS else value
            for name, value in self.cleaned_data.items()
            if value
        }

    def show(self, refusal: Refusal) -> None:
        names = {label(name): name for name in FIELDS}
        for where, text in refusal.details.get("fields", {"": refusal.message}).items():
            self.add_error(names.get(where.partition(".")[0]), text[:1].upper() + text[1:])
