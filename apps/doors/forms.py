"""A form only gathers text. The arguments that every door shares are what check it."""

from typing import Any

from django import forms

from apps.errors import Refusal

LABELS = {
    "include": "Declared files",
    "min_improvement_pct": "Minimum improvement (%)",
    "env": "Variables",
    "gpus": "GPUs",
    "guard": "Guards",
    "input": "Inputs",
    "cache_dir": "Cache folders",
    "config": "Config file",
    "service_ready_url": "Service ready URL",
}


def label(name: str) -> str:
    return LABELS.get(name, name.replace("_", " ").capitalize())


class RefusableForm(forms.Form):
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self.cleaned_data.items() if value not in ("", None)}

    def show(self, refusal: Refusal) -> None:
        for where, problem in (refusal.details.get("fields") or {"": refusal.message}).items():
            name = self.field_for(where)
            self.add_error(name if name in self.fields else None, problem)

    def field_for(self, where: str) -> str:
        return where.partition(".")[0]
