"""Skills: folders of instructions, each with a SKILL.md, that an agent may read."""

import os
from collections.abc import Sequence
from pathlib import Path

from django.conf import settings

from apps.agents.lifecycle import scope
from apps.agents.rules import skill_file
from apps.errors import Conflict, Forbidden, Invalid, Refusal
from apps.projects.models import Project, Session
from apps.runners.daemon.filesystem import safe_paths
from apps.schemas import storable

FILE = "SKILL.md"
MAX_BYTES = 256 * 1024


def choose(project: Project, session: Session | None, named: Sequence[str]) -> list[str]:
    """Check Skills' folders, and return them for storing: each once, links followed, and relative in the workspace."""
    chosen = []
    for name in named:
        folder = _folder(session, name)
        if folder.is_absolute():
            folder = Path(os.path.realpath(folder))
        _read(project, session, folder, name)
        if "\n" in str(folder) or storable(str(folder)) != str(folder):
            raise Invalid("invalid_path", f"The path of the Skill {name!r} has a line break, or is not UTF-8.")
        if session and folder.is_relative_to(session.workspace):
            folder = folder.relative_to(session.workspace)
        chosen.append(str(folder))
    return list(dict.fromkeys(chosen))


def problem(project: Project, session: Session | None, stored: Sequence[str]) -> str | None:
    """Why stored Skills cannot be used now, if so. Files and grants can change after a Skill is chosen."""
    problems = []
    for name in stored:
        try:
            _read(project, session, _folder(session, name), name)
        except Refusal as refusal:
            problems.append(refusal.message)
    return " ".join(problems) or None


def for_turn(session: Session, stored: Sequence[str]) -> list[skill_file.Skill]:
    """Load a turn's Skills. An unusable one is a Conflict, so that no agent starts without its instructions."""
    try:
        return [_read(session.project, session, _folder(session, name), name) for name in stored]
    except Refusal as refusal:
        advice = "Mend it, or take it out of the settings. Then resume the Task."
        raise Conflict("skill_unusable", f"{refusal.message} {advice}") from refusal


def _folder(session: Session | None, name: str) -> Path:
    return session.workspace / name if session else Path(name)


def _read(project: Project, session: Session | None, folder: Path, name: str) -> skill_file.Skill:
    _require_allowed(project, session, folder, name)
    # No link is followed here, so a folder that has become one since it was chosen is refused.
    peek = safe_paths.peek(str(folder / FILE), MAX_BYTES)
    if peek["found"] == "nothing":
        raise Invalid("skill_unusable", f"The Skill {name} is not a folder with a {FILE} in it.")
    if peek["found"] != "text":
        raise Invalid("skill_unusable", f"The {FILE} of the Skill {name} cannot be read: {peek['text']}.")
    return skill_file.describe(str(folder), peek["text"])


def _require_allowed(project: Project, session: Session | None, folder: Path, name: str) -> None:
    """Refuse a folder that the Project's agents may not see, whoever names it, even at the console."""
    if session and folder == session.workspace:
        why = "is the whole workspace, with every Task's directory. Name a folder in it."
    elif session and folder.is_relative_to(session.workspace):
        return None
    elif not folder.is_relative_to(settings.HOME) and any(folder.is_relative_to(r.path) for r in project.roots.all()):
        return scope.refuse_private(folder)
    else:
        where = (
            "is outside this Session's workspace and the folders granted to its Project."
            if session
            else "is not a full path in a folder granted to this Project. Only a Session has a workspace."
        )
        why = f"{where} Staff can grant one with `sciencediscovery project grant FOLDER --project {project.id}`."
    raise Forbidden("path_not_allowed", f"The Skill {name} {why}")
