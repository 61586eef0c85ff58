from apps.api.calls import Call, Page
from apps.api.files import File
from apps.api.operations import methods as ops
from apps.ledger import evidence
from apps.methods import access, authorizations, scopes
from apps.methods.authorizations import AuthorizationEntry
from apps.methods.biomni import serving
from apps.methods.biomni.records import Deployment
from apps.methods.execution import jobs, running
from apps.methods.execution.jobs import JobEntry
from apps.methods.models import Artifact, Authorization, Job, Scope
from apps.methods.schemas import Issued, LedgerEntry, ScopeEntry, ScopeReport


def list_scopes(call: Call[ops.ListScopes]) -> Page[ScopeEntry]:
    rows, name = access.visible_scopes(call.caller), call.arguments.scope_id
    return Page(rows.filter(name=name) if name else rows, scopes.entry)


def create_scope(call: Call[ops.CreateScope]) -> Issued:
    return scopes.create(call.caller, call.arguments)


def get_scope(call: Call[ops.GetScope], scope: Scope) -> ScopeReport:
    return scopes.report(scope)


def renew_scope_tokens(call: Call[ops.RenewScopeTokens], scope: Scope) -> Issued:
    return scopes.renew_tokens(call.caller, scope, shared=call.arguments.shared_token)


def list_scope_ledger(call: Call[ops.ListScopeLedger], scope: Scope) -> Page[LedgerEntry]:
    return Page(scopes.ledger(scope), scopes.ledger_entry)


def list_scope_jobs(call: Call[ops.ListScopeJobs], scope: Scope) -> Page[JobEntry]:
    return Page(scope.jobs.defer("stages", "done"), jobs.describe)


def cancel_scope_job(call: Call[ops.CancelScopeJob], scope: Scope, job: Job) -> JobEntry:
    running.cancel(call.caller, job)
    return jobs.describe(job)


def roll_back_scope_deployment(call: Call[ops.RollBackScopeDeployment], scope: Scope) -> Deployment:
    return serving.roll_back(call.caller, scope, call.arguments)


def list_scope_authorizations(call: Call[ops.ListScopeAuthorizations], scope: Scope) -> Page[AuthorizationEntry]:
    return Page(scope.authorizations.select_related("decided_by"), authorizations.describe)


def grant_authorization(call: Call[ops.GrantAuthorization], asked: Authorization) -> AuthorizationEntry:
    authorizations.grant(call.caller, asked, call.arguments)
    return authorizations.describe(asked)


def refuse_authorization(call: Call[ops.RefuseAuthorization], asked: Authorization) -> AuthorizationEntry:
    authorizations.refuse(call.caller, asked, call.arguments)
    return authorizations.describe(asked)


def get_scope_evidence(call: Call[ops.GetScopeEvidence], artifact: Artifact) -> File:
    return File(artifact.id, artifact.size, evidence.chunks([artifact.content_id]))
