import re
from typing import Any

from django import forms

from apps.accounts.users import Caller
from apps.errors import Invalid
from apps.experiments.forms import ExperimentForm, words_of
from apps.projects.models import Session
from apps.sweeps.arguments import SweepByHand
from apps.web.forms import LinesField


class SweepForm(ExperimentForm):
    args = forms.CharField(
        label="Command",
        help_text="Put {param:NAME} where a value goes. {trial} is the trial's name. No shell runs it.",
        widget=forms.Textarea({"rows": 2, "spellcheck": "false", "placeholder": "python3 train.py --lr {param:lr}"}),
    )
    space = LinesField(
        help_text="NAME=VALUES on each line: a range such as log:1e-5:1e-1, float:0:0.5 or int:1:8, or a list.",
        widget=forms.Textarea({"rows": 3, "spellcheck": "false", "placeholder": "lr=log:1e-5:1e-1\nopt=adam,sgd"}),
    )

    def __init__(self, data: Any, caller: Caller, session: Session) -> None:
        super().__init__(data, caller, session)
        del self.fields["name"], self.fields["group"]
        own = ["args", "space", "metric", "goal", "trials", "parallel", "sampler", "pruner", "warmup_steps", "group"]
        self.add_fields(SweepByHand.model_fields, [*own, "completion_file"])
        self.fields["params"].label = "Fixed parameters"
        self.fields["outputs"].help_text = "Files to keep of each trial, such as models/{trial}.pt. One on each line."
        self.fields["completion_file"].help_text = "Only if the metric is in no curve. Put {trial} in its path."

    def sweep_arguments(self) -> SweepByHand:
        given = self.placed()
        return SweepByHand.parse(given | {"args": _argv(given["args"])}, self._label)

    def field_for(self, where: str) -> str:
        return next((name for name in self.fields if self._label(name) == where.partition(".")[0]), where)

    def _label(self, name: str) -> str:
        return str(self.fields[name].label or name.capitalize()) if name in self.fields else name


def _argv(command: str) -> list[str]:
    """Unlike an experiment's form, this never falls back on `sh -c`, which would read a parameter's value as code."""
    command = command.replace("\\\n", "")
    unquoted = re.sub(r"""\\.|'[^']*'|"(\\.|[^"\\])*\"""", "", command, flags=re.DOTALL)
    if found := re.search(r"[|&;<>$`\n]|^\w+=", unquoted):
        problem = f"No shell runs it, so {found[0]!r} would not work. Quote that, or put the command in a script."
        raise Invalid("invalid_arguments", problem, fields={"args": problem})
    return words_of(command)
