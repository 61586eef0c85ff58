"""Mask credentials in the text that an agent passes to a tool, since most of it is stored and shown to viewers."""

from typing import Any

from apps.accounts import masking
from apps.accounts.users import Caller
from apps.errors import Invalid
from apps.projects import access
from apps.projects.models import Role

# Files are measured and delivered as they are, and an argv must run as it is: that is masked where it is shown.
UNCHANGED = ("files", "patch", "artifacts", "args")
REFERENCES = ("id", "ids", "session", "markers")


def masked(caller: Caller, arguments: dict[str, Any]) -> dict[str, Any]:
    if not any(isinstance(value, str | list | dict) and not _is_kept(name) for name, value in arguments.items()):
        return arguments  # as in a status call, which then costs no query
    return _apply(_mask_for(caller), caller, arguments)


def _apply(mask: masking.Mask, caller: Caller, arguments: dict[str, Any]) -> dict[str, Any]:
    result = dict(arguments)
    for name, value in arguments.items():
        if name == "experiments" and isinstance(value, list):
            result[name] = [_apply(mask, caller, one) if isinstance(one, dict) else one for one in value]
        elif _is_frozen(name):
            if caller.only_project_id and mask.document(value) != value:
                raise Invalid(
                    "credential_in_plan",
                    f"{name} holds a credential. It would be frozen into the plan, which every viewer can read. "
                    "Leave it out.",
                )
        elif not _is_kept(name):
            result[name] = mask.document(value)
    return result


def _is_kept(name: str) -> bool:
    return name in UNCHANGED or name in REFERENCES or name.endswith(("_id", "_ids"))


def _is_frozen(name: str) -> bool:
    """Part of a campaign's plan, which can be neither changed nor shown in another form."""
    return name == "env" or name.endswith(("_command", "Command"))


def _mask_for(caller: Caller) -> masking.Mask:
    """A refusal may quote an argument, so a viewer, who may not learn the Project's keys, gets no mask of them."""
    project = access.visible_projects(caller).first() if caller.only_project_id else None
    return masking.for_project(project.id if project and access.may(caller, project, Role.EDITOR) else None)
