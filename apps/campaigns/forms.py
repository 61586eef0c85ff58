import shlex
from collections.abc import Mapping
from typing import Any, ClassVar

from django import forms

from apps.campaigns.arguments import OptimizeArguments, Settings, StartWithConfig
from apps.web.forms import ArgumentsForm, LinesField

GROUPS = {
    "Code": ["name", "repo", "include", "exclude", "fixed"],
    "Protocol": ["protocol", "measure_command", "quality_command", "scope"],
    "Metric": ["metric_key", "direction", "metric_unit", "metric_format", "min_improvement_pct", "guard"],
    "Defences": ["output_key", "holdout", "answers", "score_command", "allow_setup_cost", "network"],
    "Budget": ["rounds", "max_minutes"],
    "Machine": ["runner", "environment", "gpus", "shared", "pairing"],
}


class SettingsForm(ArgumentsForm):
    """A campaign's settings. Those in no group are folded away, but never one that has a value."""

    ARGUMENTS: ClassVar[type[Settings]]
    GROUPS: ClassVar[Mapping[str, list[str]]]
    FIRST_OF_MORE: ClassVar[list[str]] = []

    def __init__(self, data: Any, initial: Mapping[str, Any]) -> None:
        super().__init__(data)
        names = dict.fromkeys([*self.FIRST_OF_MORE, *self.ARGUMENTS.model_fields])
        self.add_fields(self.ARGUMENTS.model_fields, [name for name in names if name != "session"])
        self.initial = {name: self._as_typed(name, value) for name, value in initial.items()}
        for name, field in self.fields.items():  # a field of one line would drop a stored command's line breaks
            if isinstance(field.widget, forms.TextInput) and "\n" in str(self[name].value()):
                field.widget = forms.Textarea({"rows": 3, "spellcheck": "false"})

    def groups(self) -> list[tuple[str, list[forms.BoundField]]]:
        grouped = {"request_id", *(name for names in self.GROUPS.values() for name in names)}
        rest = [name for name in self.fields if name not in grouped]
        filled = [name for name in rest if self[name].value() not in (None, "", False, []) or self[name].errors]
        more = {"Also filled in": filled, "More settings": [name for name in rest if name not in filled]}
        return [(title, [self[name] for name in names]) for title, names in {**self.GROUPS, **more}.items() if names]

    def given(self) -> dict[str, Any]:
        """What was filled in, without unticked boxes, which must not override the config file."""
        filled = {name: value for name, value in super().given().items() if value is not False}
        return {
            name: value.replace("\r\n", "\n") if isinstance(value, str) else value for name, value in filled.items()
        }

    def _as_typed(self, name: str, value: Any) -> Any:
        if isinstance(value, list) and not isinstance(self.fields.get(name), LinesField):
            return shlex.join(value)
        return str(value) if type(value) in (int, float) else value


class StartForm(SettingsForm):
    ARGUMENTS, GROUPS = StartWithConfig, GROUPS


class OptimizeForm(SettingsForm):
    ARGUMENTS = OptimizeArguments
    GROUPS = {"The project's own commands": ["repo", "test", "bench", "build"]}
    FIRST_OF_MORE = ["name", "fixed", "exclude", "rounds", "max_minutes", "guard", "runner", "environment", "env"]
