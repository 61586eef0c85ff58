"""A form only gathers text. The arguments that every entry point shares are what check it."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_origin

from django import forms
from django.utils.text import capfirst
from pydantic.fields import FieldInfo

from apps.errors import Refusal
from apps.ids import new_id
from apps.schemas import choices_of, description_of

LABELS = {
    "include": "Declared files",
    "min_improvement_pct": "Minimum improvement (%)",
    "env": "Variables",
    "params": "Parameters",
    "url": "URL",
    "test": "Test command",
    "bench": "Benchmark command",
    "build": "Build command",
    "fixed": "Fixed files",
    "exclude": "Excluded files",
    "cpus": "CPUs",
    "gpus": "GPUs",
    "guard": "Guards",
    "input": "Inputs",
    "cache_dir": "Cache folders",
    "config": "Config file",
    "service_ready_url": "Service ready URL",
    "max_turns": "Stop for attention after this many turns",
    "max_tokens": "Stop for attention after this many tokens",
    "experiment_mcp": "May submit experiments (experimentMcp)",
}
LONG_TEXT = {"prompt": 8, "scope": 2}  # with their rows


def label(name: str) -> str:
    return LABELS.get(name, capfirst(name.replace("_", " ")))


class LinesField(forms.CharField):
    """A list, with one entry on each line."""

    widget = forms.Textarea({"rows": 2, "spellcheck": "false"})

    def prepare_value(self, value: Any) -> Any:
        entries = [f"{name}={item}" for name, item in value.items()] if isinstance(value, dict) else value
        return "\n".join(entries) if isinstance(entries, list) else entries

    def clean(self, value: Any) -> list[str]:
        return [line.strip() for line in super().clean(value).splitlines() if line.strip()]


class ArgumentsForm(forms.Form):
    refusal_code = ""

    def add_fields(self, arguments: Mapping[str, FieldInfo], names: Sequence[str]) -> None:
        """Show these arguments in this order. As in a ModelForm, a field that the form declares itself is kept."""
        self.fields |= {name: _field(name, arguments[name]) for name in names if name not in self.fields}
        self.order_fields(names)

    def given(self) -> dict[str, Any]:
        """What was filled in. An empty field means its default."""
        return {name: value for name, value in self.cleaned_data.items() if value not in ("", None, [])}

    @contextlib.contextmanager
    def showing_refusals(self) -> Iterator[None]:
        """A refusal in this block becomes the form's errors, each at its field."""
        try:
            yield
        except Refusal as refusal:
            self.refusal_code = refusal.code
            if refusal.code == "request_conflict":  # after the Back button; its old id would be refused for ever
                self.data = self.data.copy()  # type: ignore[attr-defined]
                self.data["request_id"] = new_id("req")
                self.add_error(None, "This form was sent before, with other values. Send it again to start new work.")
                return
            for where, problem in (refusal.details.get("fields") or {"": refusal.message}).items():
                name = self.field_for(where)
                self.add_error(name if name in self.fields else None, capfirst(problem))

    def field_for(self, where: str) -> str:
        """A refusal names an argument as it is, or by its label."""
        name = where.partition(".")[0]
        return next((own for own in self.fields if label(own) == name), name)


def _field(name: str, argument: FieldInfo) -> forms.Field:
    common: dict[str, Any] = {"label": label(name), "help_text": description_of(argument), "required": False}
    if name == "request_id":  # so that a double click does the work once
        return forms.CharField(widget=forms.HiddenInput, initial=lambda: new_id("req"), required=False)
    default = "required" if argument.is_required() else str(argument.get_default(call_default_factory=True) or "")
    if argument.annotation is bool:
        return forms.BooleanField(**common)
    if choices := choices_of(argument.annotation):
        others = [(choice, choice) for choice in choices if choice != default]
        return forms.CharField(widget=forms.Select(choices=[("", default or "—"), *others]), **common)
    if get_origin(argument.annotation) in (list, dict):
        common["help_text"] = f"{common['help_text']} One on each line.".strip()
        return LinesField(**common)
    attributes = {"placeholder": default, "spellcheck": "false"}
    widget = forms.Textarea({"rows": LONG_TEXT[name]}) if name in LONG_TEXT else forms.TextInput(attributes)
    return forms.CharField(widget=widget, **common)
