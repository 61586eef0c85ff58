"""A turn's key: a bearer token that is valid only for the two MCP servers, and only while the turn runs."""

import functools

from rest_framework import exceptions

from apps.accounts import tokens
from apps.accounts.authentication import BearerAuthentication
from apps.accounts.models import Token, User
from apps.accounts.users import Bounds, Caller
from apps.agents.lifecycle import scope
from apps.agents.models import Turn
from apps.ids import AGENT_PREFIX

PREFIX = "sdt_"


class AgentAuthentication(BearerAuthentication):
    """A turn's key, an agent token, or a personal token."""

    def authenticate_credentials(self, key: str) -> tuple[User, Caller]:
        if key.startswith(AGENT_PREFIX):
            return self.authenticate_token(key, Token.Purpose.AGENT)
        if not key.startswith(PREFIX):
            return super().authenticate_credentials(key)
        running = Turn.objects.filter(key_digest=tokens.digest(key), state=Turn.State.RUNNING)
        usable = running.filter(task__created_by__is_active=True, stop_asked=False)
        turn = usable.select_related("task__created_by").defer("text", "task__prompt").first()
        if turn is None:
            raise exceptions.AuthenticationFailed("This key was a turn's, and that turn has ended.")
        return turn.task.created_by, caller_of_turn(turn)


def caller_of_turn(turn: Turn) -> Caller:
    task = turn.task
    bounds = Bounds(task.project_id, task.session_id, task.id, turn.id, functools.partial(scope.resolve, task))
    return Caller(
        task.created_by, bounds=bounds, experiment_mcp=turn.experiment_mcp, experiments_barred=task.experiments_barred
    )


def note_listing(caller: Caller, *, experiments: bool) -> None:
    """Record that the harness listed our tools. One that cannot reach us may still end its turn as if all were well."""
    if caller.bounds:
        listed = "listed_experiment_tools" if experiments else "listed_task_tools"
        Turn.objects.filter(pk=caller.bounds.turn_id).update(**{listed: True})
