"""The rights with which a sweep submits its trials, long after the request that started it."""

from django.utils import timezone

from apps.accounts.users import Caller
from apps.agents.running import keys
from apps.errors import Conflict, Forbidden
from apps.projects import access
from apps.projects.models import Role
from apps.sweeps.models import Sweep


def submitter(sweep: Sweep) -> Caller:
    """The caller who started the sweep. Refuses if they could not submit an experiment now."""
    user, token, task = sweep.created_by, sweep.token, sweep.task
    if not user.is_active:
        raise Forbidden("user_inactive", f"{user.username}, who started it, is no longer active.")
    if token and (token.revoked_at or (token.expires_at and token.expires_at <= timezone.now())):
        raise Forbidden("token_ended", "The token that started it has been revoked, or has expired.")
    if sweep.turn and not (task.profile and task.profile.has_experiment_tools):
        raise Forbidden("experiments_not_allowed", "The agent's profile no longer has experimentMcp.")
    if task.standing and sweep.session.archived:
        raise Conflict("session_archived", "Its Session has been archived.")
    if sweep.turn:
        caller = keys.caller_of_turn(sweep.turn)
    else:
        project_id = token.project_id if token else None
        caller = Caller(user, at_console=sweep.at_console, token_id=sweep.token_id, token_project_id=project_id)
    if not access.may(caller, sweep.project, Role.EDITOR):
        raise Forbidden("role_too_low", f"{user.username}, who started it, is no longer an editor of the Project.")
    return caller


def canceller(sweep: Sweep) -> Caller:
    """A sweep can always stop its own trials, even if whoever started it has lost their role."""
    return Caller(sweep.created_by, at_console=True)
