"""The forms of the settings dialog. They only gather text, which the shared arguments validate."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django import forms
from django.http import QueryDict

from apps.agents.arguments import McpServer, SettingsArguments
from apps.agents.schemas import SettingsRecord
from apps.agents.setup import connectors, preferences
from apps.errors import Invalid
from apps.projects.models import Project, Session

NEW_ROW = "__row__"  # settings.js puts a key of its own in its place
_VERBATIM = {"autocomplete": "off", "autocapitalize": "off", "spellcheck": "false"}


class ConnectorRow(forms.Form):
    name = forms.CharField(widget=forms.TextInput(_VERBATIM), help_text="Lower-case letters, digits and hyphens.")
    kind = forms.ChoiceField(choices=[("url", "A URL"), ("command", "A command on the server")], label="Reached by")
    # Not an input, which would drop the line breaks of a command that came over REST.
    address = forms.CharField(widget=forms.Textarea({"rows": 1, **_VERBATIM}), label="URL or command")
    secrets = forms.CharField(
        widget=forms.Textarea({"rows": 2, **_VERBATIM}),
        label="Headers or variables",
        help_text="“Name: value” or “NAME=value” on each line. They are stored encrypted, and never shown again.",
    )
    approve = forms.BooleanField(initial=True, label="Agents may call its tools without asking")
    forget = forms.BooleanField(label="Delete the stored ones")

    def __init__(self, key: str, server: connectors.Stored | None = None) -> None:
        super().__init__(prefix=key, use_required_attribute=False)
        self.stored = sorted([*server["headers"], *server["env"]]) if server else []
        if server:
            self.initial = {
                "name": server["name"],
                "kind": "url" if server["url"] else "command",
                "address": server["url"] or shlex.join(server["command"]),
                "approve": server["approve"],
            }


@dataclass(frozen=True)
class Dialog:
    """What the dialog shows: the effective values, so a Session that stops inheriting starts from its Project's."""

    now: SettingsRecord
    rows: list[ConnectorRow]
    new_row: ConnectorRow


def dialog(project: Project, session: Session | None = None) -> Dialog:
    layers = preferences.of(project, session)
    rows = [ConnectorRow(f"connector-{n}", server) for n, server in enumerate(preferences.readable_connectors(layers))]
    return Dialog(preferences.describe(layers), rows, ConnectorRow(NEW_ROW))


def arguments(draft: QueryDict, *, inherits: bool) -> SettingsArguments:
    """Parse the settings that this person touched. The others are left out, so that saving undoes nobody's change."""
    readers: dict[str, Callable[[], object]] = {
        "model": lambda: draft.get("model", "").strip(),
        "connectors": lambda: [_connector(draft, key, n) for n, key in enumerate(draft.getlist("connector"), 1)],
        "skills": lambda: _lines(draft.get("skills", "")),
    }
    given: dict[str, Any] = {}
    for name, read in readers.items():
        if name in draft.getlist("touched"):
            if inherits:
                given[name] = None if name in draft.getlist("inherit") else read()
            else:  # a Project has no switch: what is empty is not set
                given[name] = read() or None
    return SettingsArguments.parse(given, str.capitalize)


def _connector(draft: QueryDict, key: str, number: int) -> McpServer:
    row = {name: draft.get(f"{key}-{name}", "").replace("\r\n", "\n").strip() for name in ConnectorRow.base_fields}
    server: dict[str, Any] = {"name": row["name"], "approve": bool(row["approve"])}
    is_command = row["kind"] == "command"
    try:
        server |= {"command": shlex.split(row["address"])} if is_command else {"url": row["address"] or None}
        if row["secrets"] or row["forget"]:
            server |= {"headers": {}, "env": {}, "env" if is_command else "headers": _secrets(row["secrets"])}
        return McpServer.parse(server)
    except (Invalid, ValueError) as error:
        which = f"Connector {number}" + (f" ({row['name'][:40]})" if row["name"] else "")
        raise Invalid("invalid_arguments", f"{which}: {str(error).removesuffix('.')}.") from error


def _secrets(text: str) -> dict[str, str]:
    pairs = {}
    for number, line in enumerate(_lines(text), 1):
        if not (pair := re.fullmatch(r"([^:=\s]+)\s*[:=]\s*(.*)", line)):
            raise ValueError(f"line {number} of its headers or variables is neither “Name: value” nor “NAME=value”")
        pairs[pair[1]] = pair[2]
    return pairs


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]
