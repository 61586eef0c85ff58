"""What an operator does with the task backend's scopes. Their actors' operations are in `apps.methods.contract`."""

from pydantic import Field

from apps.api.declare import operation
from apps.methods import arguments
from apps.schemas import Arguments, Text


@operation("GET scopes", role="user", command="methods scope list")
class ListScopes(Arguments):
    """Your scopes, newest first."""

    scope_id: Text | None = Field(None, description="Only the one of this name.")


@operation("POST scopes", status=201, command="methods scope create")
class CreateScope(arguments.CreateArguments):
    """Freeze a configuration into a new scope, and give its tokens."""


@operation("GET scopes/<scope>", command="methods scope show")
class GetScope(Arguments):
    """A scope's budget, its newest jobs, where the method stands, and its departures from the method."""


@operation("POST scopes/<scope>/tokens", command="methods scope tokens")
class RenewScopeTokens(Arguments):
    """Revoke a scope's tokens, and give new ones."""

    shared_token: bool = Field(False, description="Also make one token for all actors. That is weaker.")


@operation("GET scopes/<scope>/ledger")
class ListScopeLedger(Arguments):
    """Every write, oldest first."""


@operation("GET scopes/<scope>/jobs")
class ListScopeJobs(Arguments):
    """A scope's jobs."""


@operation("POST scopes/<scope>/jobs/<scope_job>/cancel", status=202, page=True, command="methods scope cancel-job")
class CancelScopeJob(Arguments):
    """Stop a job. The time that it has used stays on the scope's account."""


@operation("POST scopes/<scope>/roll-back", status=202, page=True, command="methods scope roll-back")
class RollBackScopeDeployment(arguments.RollBackArguments):
    """Serve the weights from before the current deployment, which goes on until they have loaded."""


@operation("GET scopes/<scope>/authorizations")
class ListScopeAuthorizations(Arguments):
    """What its actors have asked a person to allow."""


@operation("POST authorizations/<authorization>/grant", page=True)
class GrantAuthorization(arguments.GrantArguments):
    """Allow it. This takes a browser's session: every token is refused."""


@operation("POST authorizations/<authorization>/refuse", page=True)
class RefuseAuthorization(arguments.RefuseArguments):
    """Refuse it. One that was granted is revoked."""


@operation("GET artifacts/<artifact>")
class GetScopeEvidence(Arguments):
    """The bytes of one piece of a scope's evidence."""
