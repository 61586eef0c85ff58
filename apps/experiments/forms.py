import re
import shlex
from typing import Any

from django import forms

from apps.accounts.users import Caller
from apps.errors import Invalid
from apps.experiments.accounting import policy
from apps.experiments.arguments import ByHand, RerunArguments
from apps.experiments.models import Experiment
from apps.experiments.platforms import registry
from apps.experiments.rules.param_text import value_of
from apps.experiments.rules.parameters import as_text
from apps.projects import selection
from apps.projects.models import Session
from apps.runners import access
from apps.runners.models import LOCAL
from apps.web.forms import ArgumentsForm, LinesField


class ExperimentForm(ArgumentsForm):
    args = forms.CharField(
        label="Command",
        help_text="As you would type it in a shell. For slurm, what follows sbatch; for inspire, what follows inspire.",
        widget=forms.Textarea({"rows": 2, "spellcheck": "false", "placeholder": "python train.py --epochs 10"}),
    )
    platform = forms.CharField(required=False, widget=forms.Select)
    place = forms.CharField(label="Runner and environment", widget=forms.Select)
    directory = forms.CharField(
        required=False, help_text="By default, the workspace. On a remote Runner it holds only what was pushed."
    )

    params = LinesField(
        label="Parameters",
        required=False,
        help_text="NAME=VALUE on each line. They are shown in its group's table, and fill {param:NAME} in the command.",
    )

    def __init__(self, data: Any, caller: Caller, session: Session) -> None:
        super().__init__(data, initial={"platform": policy.of(session.project_id).default_platform})
        shown = ["args", "params", "name", "group", "platform", "place", "directory", "cpus", "gpus", "memory"]
        shown += ["outputs", "env", "inputs", "request_id"]
        self.add_fields(ByHand.model_fields, shown)
        self.fields["platform"].widget.choices = [(name, name) for name in registry.usable_names(caller)]
        self.session, places = session, []
        for runner, name in {
            LOCAL: LOCAL,
            **{host.id: host.name for host in selection.usable(caller, session)},
        }.items():
            ready = access.environments_on(runner).exclude(current=None)
            places += [(runner, name), *((f"{runner} {row.id}", f"{name}, in {row.name}") for row in ready)]
        self.fields["place"].widget.choices = places

    def arguments(self) -> ByHand:
        given = self.placed()
        return ByHand.parse(given | {"args": _argv(given["args"], given.get("platform", self.initial["platform"]))})

    def placed(self) -> dict[str, Any]:
        """What was filled in, with the Session, the Runner and the environment as arguments."""
        given = self.given()
        given["params"] = dict(map(_parameter, given.get("params", [])))
        runner, _, environment = given.pop("place").partition(" ")
        where = {"runner": runner, "environment": environment or None, "session": self.session.id}
        return {**given, **where, "args": given["args"].replace("\r\n", "\n")}


class RerunForm(ArgumentsForm):
    """With a field for each of the run's parameters."""

    def __init__(self, data: Any, experiment: Experiment) -> None:
        super().__init__(data)
        self.params = {f"param-{index}": pair for index, pair in enumerate(experiment.params.items())}
        for field, (name, value) in self.params.items():
            self.fields[field] = forms.CharField(label=name, initial=as_text(value), required=False, strip=False)
        self.add_fields(RerunArguments.model_fields, [*self.params, "name", "env", "request_id"])

    def arguments(self) -> RerunArguments:
        given = self.given()
        typed = [(name, old, given.pop(field, "")) for field, (name, old) in self.params.items()]
        changed = {name: value_of(text) for name, old, text in typed if text != as_text(old)}
        return RerunArguments.parse(given | {"params": changed})


def _parameter(line: str) -> tuple[str, Any]:
    name, equals, text = line.partition("=")
    if not equals:
        problem = f"{line[:80]!r} must be written as NAME=VALUE."
        raise Invalid("invalid_arguments", problem, fields={"params": problem})
    return name.strip(), value_of(text.strip())


def _argv(command: str, platform: str) -> list[str]:
    if platform == "runner" and re.search(r"[|&;<>$*?`~#(\[\n]|^\w+=", command):
        return ["sh", "-c", command]
    return words_of(command)


def words_of(command: str) -> list[str]:
    try:
        return shlex.split(command.replace("\\\n", ""))
    except ValueError as error:
        raise Invalid("invalid_arguments", f"{error}.", fields={"args": f"{error}."}) from None
