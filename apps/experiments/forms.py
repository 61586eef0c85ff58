import re
import shlex
from typing import Any

from django import forms

from apps.doors.forms import RefusableForm
from apps.errors import Invalid
from apps.experiments.arguments import ByHand
from apps.ids import new_id
from apps.projects import selection
from apps.projects.models import Session
from apps.runners import access
from apps.runners.models import LOCAL


class ExperimentForm(RefusableForm):
    args = forms.CharField(
        label="Command",
        help_text="As you would type it in a shell.",
        widget=forms.Textarea({"rows": 2, "spellcheck": "false", "placeholder": "python train.py --epochs 10"}),
    )
    place = forms.CharField(label="Runner and environment", widget=forms.Select)
    directory = forms.CharField(
        required=False, help_text="By default, the workspace. On a remote Runner it holds only what was pushed."
    )
    cpus = forms.FloatField(required=False, label="CPUs", help_text="It queues until they are free.")
    gpus = forms.FloatField(required=False, label="GPUs", help_text="It sees only those that it asks for.")
    name = forms.CharField(required=False)
    group = forms.CharField(required=False, help_text="Experiments of one group are compared in a table.")
    request_id = forms.CharField(widget=forms.HiddenInput, initial=lambda: new_id("req"))

    def __init__(self, data: Any, session: Session) -> None:
        super().__init__(data)
        self.session, places = session, []
        for runner, name in {LOCAL: LOCAL, **{host.id: host.name for host in selection.effective(session)}}.items():
            ready = access.environments_on(runner).exclude(current=None)
            places += [(runner, name), *((f"{runner} {row.id}", f"{name}, in {row.name}") for row in ready)]
        self.fields["place"].widget.choices = places

    def arguments(self) -> ByHand:
        given = self.given()
        runner, _, environment = given.pop("place").partition(" ")
        where = {"runner": runner, "environment": environment or None, "session_id": self.session.id}
        return ByHand.parse({**given, **where, "args": _argv(given["args"].replace("\r\n", "\n"))})


def _argv(command: str) -> list[str]:
    if re.search(r"[|&;<>$*?`~#(\[\n]|^\w+=", command):
        return ["sh", "-c", command]
    try:
        return shlex.split(command)
    except ValueError as error:
        raise Invalid("invalid_arguments", f"{error}.", fields={"args": f"{error}."}) from None
