"""The form for a platform's set-up, with a field for each of the platform's own settings."""

from typing import Any

from django import forms

from apps.experiments.arguments import SetupArguments
from apps.experiments.platforms import registry
from apps.web.forms import ArgumentsForm


class SetupForm(ArgumentsForm):
    enabled = forms.BooleanField(required=False, label="It takes new work")
    restricted = forms.BooleanField(required=False, label="Only staff and the users named here may use it")
    allowed_users = forms.CharField(required=False, help_text="Separated by spaces or commas.")

    def __init__(self, data: Any, name: str) -> None:
        settings = registry.build(setup := registry.setup_of(name)).settings
        self.own = type(settings).model_fields
        initial = dict(settings)
        users = " ".join(user.username for user in setup.allowed_users.all())
        initial |= {"enabled": setup.enabled, "restricted": setup.restricted, "allowed_users": users}
        super().__init__(data, initial=initial)
        self.add_fields(self.own, sorted(self.own, key="guides".__eq__))

    def groups(self) -> list[tuple[str, list[forms.BoundField]]]:
        return [
            ("Settings", [field for field in self if field.name in self.own]),
            ("Access", [field for field in self if field.name not in self.own]),
        ]

    def arguments(self) -> SetupArguments:
        given = self.given()
        settings = {key: given.pop(key, None) for key in self.own}
        users = given.get("allowed_users", "").replace(",", " ").split()
        return SetupArguments.parse({**given, "allowed_users": users, "settings": settings})
