"""The form for a platform's set-up. Its own settings each give a field."""

from typing import Any, get_origin

from django import forms
from django.utils.text import capfirst
from pydantic.fields import FieldInfo

from apps.documents import choices_of
from apps.doors.forms import RefusableForm
from apps.experiments.arguments import SetupArguments
from apps.experiments.platforms import registry


class SetupForm(RefusableForm):
    enabled = forms.BooleanField(required=False, label="It takes new work")
    restricted = forms.BooleanField(required=False, label="Only staff and the users named here may use it")
    allowed_users = forms.CharField(required=False, help_text="Separated by spaces or commas.")

    def __init__(self, data: Any, name: str) -> None:
        settings = registry.build(setup := registry.setup_of(name)).settings
        self.own = type(settings).model_fields
        initial = {key: "\n".join(value) if isinstance(value, list) else value for key, value in settings}
        users = " ".join(user.username for user in setup.allowed_users.all())
        initial |= {"enabled": setup.enabled, "restricted": setup.restricted, "allowed_users": users}
        super().__init__(data, initial=initial)
        self.fields |= {key: _field(key, self.own[key]) for key in sorted(self.own, key="guides".__eq__)}

    def groups(self) -> list[tuple[str, list[forms.BoundField]]]:
        return [
            ("Settings", [field for field in self if field.name in self.own]),
            ("Access", [field for field in self if field.name not in self.own]),
        ]

    def arguments(self) -> SetupArguments:
        given = self.given()
        settings = {key: given.pop(key, None) for key in self.own}
        for key in (key for key, field in self.own.items() if get_origin(field.annotation) is list):
            settings[key] = [line.strip() for line in (settings[key] or "").splitlines() if line.strip()]
        users = given.get("allowed_users", "").replace(",", " ").split()
        return SetupArguments.parse({**given, "allowed_users": users, "settings": settings})


def _field(name: str, setting: FieldInfo) -> forms.Field:
    common: dict[str, Any] = {"label": capfirst(name.replace("_", " ")), "required": False}
    hint = setting.description or ""
    if setting.annotation is bool:
        return forms.BooleanField(help_text=hint, **common)
    if choices := choices_of(setting.annotation):
        return forms.ChoiceField(choices=[(choice, choice) for choice in choices], help_text=hint, **common)
    if get_origin(setting.annotation) is list:
        widget = forms.Textarea({"rows": 2, "spellcheck": "false"})
        return forms.CharField(widget=widget, help_text=f"One on each line. {hint}", **common)
    return forms.CharField(widget=forms.TextInput({"spellcheck": "false"}), help_text=hint, **common)
