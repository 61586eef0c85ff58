"""The model, connectors and Skills that a Project or a Session sets for its agents. A Session's own value wins."""

import contextlib
from dataclasses import dataclass
from typing import Any

from django.db import transaction
from django.db.models import Q

from apps.accounts import vault
from apps.accounts.users import Caller
from apps.agents.arguments import SettingsArguments
from apps.agents.lifecycle import state
from apps.agents.models import Preferences, Task
from apps.agents.schemas import SettingsRecord, Source
from apps.agents.setup import connectors, skills
from apps.errors import Forbidden, Unavailable
from apps.ledger import events
from apps.projects import access
from apps.projects.models import Project, Role, Session


@dataclass(frozen=True)
class Layers:
    """What is stored for one Project or Session, and for the Project that a Session inherits from."""

    own: Preferences
    inherited: Preferences | None

    @property
    def model(self) -> str:
        return self.source_row("model").model or ""

    @property
    def connectors(self) -> list[connectors.Stored]:
        return connectors.unseal(self.source_row("sealed_connectors").sealed_connectors or "")

    @property
    def skills(self) -> list[str]:
        return self.source_row("skills").skills or []

    def source_row(self, column: str) -> Preferences:
        return self.inherited if self.inherited and getattr(self.own, column) is None else self.own


def of(project: Project, session: Session | None = None) -> Layers:
    rows = {row.session_id: row for row in project.preferences.filter(Q(session=None) | Q(session=session))}
    own = rows.get(session.id if session else None) or Preferences()
    own.project, own.session = project, session
    return Layers(own, rows.get(None) if session else None)


@transaction.atomic
def change(caller: Caller, project: Project, session: Session | None, arguments: SettingsArguments) -> None:
    """Change the settings that were sent. None makes a setting inherit again.

    As in a profile, any editor may add a connector that is a command, since it runs in the agent's sandbox.
    """
    access.require(caller, project, Role.EDITOR)
    if caller.bounds:
        raise Forbidden("person_only", "An agent may not change the settings that agents run with. Ask an editor.")
    given = arguments.model_fields_set
    if not given:
        return
    state.lock_project(project.id)
    layers = of(project, session)
    own = layers.own
    if "model" in given:
        own.model = arguments.model
    if arguments.connectors is not None:
        own.sealed_connectors = vault.seal(connectors.replace(readable_connectors(layers), arguments.connectors))
    elif "connectors" in given:
        own.sealed_connectors = None
    if "skills" in given:
        own.skills = None if arguments.skills is None else skills.choose(project, session, arguments.skills)
    own.save()
    subject = session or project
    events.append(project.id, subject.id, "settings.changed", caller, title=str(subject), settings=sorted(given))


def describe(layers: Layers) -> SettingsRecord:
    own = layers.own

    def setting(column: str, effective: Any, problem: str | None = None) -> dict[str, Any]:
        source_row = layers.source_row(column)
        level = Source.SESSION if source_row.session_id else Source.PROJECT
        return {
            "value": None if getattr(own, column) is None else effective,
            "effective": effective,
            "source": Source.DEFAULT if getattr(source_row, column) is None else level,
            "problem": problem,
        }

    try:
        servers = setting("sealed_connectors", layers.connectors)
    except Unavailable as refusal:  # the settings must still open, since that is where it is mended
        servers = setting("sealed_connectors", [], refusal.message)
    folders = setting("skills", layers.skills, skills.problem(own.project, own.session, layers.skills))
    model = setting("model", layers.model)
    return SettingsRecord.model_validate({"model": model, "connectors": servers, "skills": folders})


def readable_connectors(layers: Layers) -> list[connectors.Stored]:
    """The connectors, or none if they were encrypted with a lost key, so that they can be entered again."""
    with contextlib.suppress(Unavailable):
        return layers.connectors
    return []


def model_of(task: Task) -> str:
    """The profile's model, or else the settings'. Empty if the harness chooses."""
    return (task.profile and task.profile.model) or of(task.project, task.session).model
