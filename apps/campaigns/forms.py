from typing import Any

from django import forms

from apps.campaigns.arguments import OptimizeArguments, StartWithConfig
from apps.web.forms import ArgumentsForm

GROUPS = {
    "Code": ["name", "repo", "include", "exclude", "fixed"],
    "Protocol": ["protocol", "measure_command", "quality_command", "scope"],
    "Metric": ["metric_key", "direction", "metric_unit", "metric_format", "min_improvement_pct", "guard"],
    "Defences": ["output_key", "holdout", "answers", "score_command", "allow_setup_cost", "network"],
    "Budget": ["rounds", "max_minutes"],
    "Machine": ["runner", "environment", "gpus", "shared", "pairing"],
}
_SHOWN = [name for name in StartWithConfig.model_fields if name != "session"]
_GROUPED = {"request_id", *(name for names in GROUPS.values() for name in names)}
MORE = [name for name in _SHOWN if name not in _GROUPED]


class StartForm(ArgumentsForm):
    def __init__(self, data: Any, initial: dict[str, Any]) -> None:
        super().__init__(data, initial=initial)
        self.add_fields(StartWithConfig.model_fields, _SHOWN)

    def groups(self) -> list[tuple[str, list[forms.BoundField]]]:
        return [(title, [self[name] for name in names]) for title, names in {**GROUPS, "More settings": MORE}.items()]

    def more_is_open(self) -> bool:
        return any(self[name].errors for name in MORE)

    def given(self) -> dict[str, Any]:
        """What was filled in, without unticked boxes, which must not override the config file."""
        return {name: value for name, value in super().given().items() if value is not False}


class OptimizeForm(ArgumentsForm):
    SHOWN = ("repo", "test", "bench", "build")
    MORE = ("name", "fixed", "exclude", "rounds", "max_minutes", "guard", "runner", "environment", "env")

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self.add_fields(OptimizeArguments.model_fields, [*self.SHOWN, *self.MORE, "request_id"])

    def groups(self) -> list[tuple[str, list[forms.BoundField]]]:
        titles = {"The project's own commands": self.SHOWN, "More settings": self.MORE}
        return [(title, [self[name] for name in names]) for title, names in titles.items()]

    def more_is_open(self) -> bool:
        return any(self[name].errors for name in self.MORE)
