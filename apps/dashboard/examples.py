"""The examples that an empty lab offers. Each is copied into the user's default Session, and really runs."""

import secrets
from pathlib import Path

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from apps.accounts.users import caller_of
from apps.campaigns.arguments import RoundArguments, StartArguments
from apps.campaigns.attempts import submit
from apps.campaigns.setup import start
from apps.projects import organise
from apps.projects.storage import workspace
from apps.sweeps.arguments import SweepByHand
from apps.sweeps.lifecycle import start as sweeps
from apps.web.pages import refusal_as_message

HYPOTHESIS = "Take each window from a running sum, and do not add it up again"


@require_POST
def campaign(request: HttpRequest) -> HttpResponse:
    """The starter project, with a first round that was prepared in advance."""
    caller = caller_of(request)
    with refusal_as_message(request):
        session = organise.session_for_work(caller, None)
        given = start.example_settings(caller, session) | {"name": "Example: a moving average", "session": session.id}
        started = start.start(caller, StartArguments.parse(given))
        candidate = RoundArguments(hypothesis=HYPOTHESIS, files={"smooth.py": _bundled("running-sum/smooth.py")})
        submit.submit_round(caller, started, candidate)
        return redirect(started)
    return redirect("overview")


@require_POST
def sweep(request: HttpRequest) -> HttpResponse:
    caller, name = caller_of(request), f"example-sweep-{secrets.token_hex(2)}"
    with refusal_as_message(request):
        session = organise.session_for_work(caller, None)
        workspace.write_files(caller, session, {f"{name}/train.py": _bundled("classifier/train.py")})
        given = {
            "args": ["python3", "train.py", "{param:lr}", "models/{trial}.json"],
            "space": {"lr": [0.001, 0.01, 0.1, 3]},
            "metric": "loss",
            "outputs": ["models/{trial}.json"],
            "parallel": 2,
            "platform": "runner",
        }
        where = {"session": session.id, "directory": name, "group": name}
        return redirect(sweeps.start_by_hand(caller, SweepByHand.parse(given | where)))
    return redirect("overview")


def _bundled(path: str) -> str:
    return Path(settings.BUNDLED, "examples", path).read_text(encoding="utf-8")
