"""What the operator's entry points give back."""

from datetime import datetime

from pydantic import Field, SerializeAsAny

from apps.methods.authorizations import AuthorizationEntry
from apps.methods.execution.jobs import Budget, JobEntry
from apps.schemas import Document


class ScopeEntry(Document):
    id: str
    scope_id: str
    method: str
    run_id: str
    session_id: str
    revision: int
    url: str
    created_at: datetime


class ScopeReport(ScopeEntry):
    head: str
    budget: Budget
    has_shared_token: bool = Field(description="If so, which actor did what rests on the workflow's word.")
    jobs: list[JobEntry] = Field(description="The newest 20.")
    authorizations: list[AuthorizationEntry] = Field(description="The newest 20.")
    state: SerializeAsAny[Document] = Field(description="The method's own, as get_state gives it.")
    notes: list[str]


class Issued(ScopeEntry):
    """The secrets are shown this once."""

    tokens: dict[str, str] = Field(description="Of each actor.")
    shared_token: str | None
    environment: dict[str, str] = Field(description="For a stock workflow. It has a token only with a shared one.")
    message: str


class LedgerEntry(Document):
    revision: int
    actor: str
    operation: str
    request_id: str
    receipt: str
    sha256: str
    previous: str
    created_at: datetime
