"""The operations that every method has."""

import hashlib
import math
from typing import Any, Literal

from pydantic import Field, SerializeAsAny

from apps.errors import Invalid, NotFound, Unavailable
from apps.ledger import evidence, requests
from apps.methods import authorizations, backend
from apps.methods.authorizations import AuthorizationEntry
from apps.methods.contract import terms
from apps.methods.contract.common import ExportEvidence, GetCapabilities, GetJob, GetRequest, GetState, ReadArtifact
from apps.methods.execution import jobs
from apps.methods.execution.jobs import Budget, JobEntry
from apps.methods.models import Artifact, Job
from apps.methods.protocol import writes
from apps.methods.protocol.call import PAGE_ID, Call, Cited, Hold, citation
from apps.methods.retrieval import sources
from apps.runners import transport
from apps.runners.models import Execution, Revision
from apps.runners.running import isolation
from apps.schemas import Document, without_titles
from apps.version import __version__

PAGE_BYTES = 2**16
LISTED = 50
_CONTINUING = bytes(range(0x80, 0xC0))
NO_REPRODUCTION = "Meeting this contract, or running an example, is no reproduction of the method's paper."


class Resources(Document):
    runner: str
    cpus: int
    memory_bytes: int
    gpus: list[str]
    sandboxed: bool
    problem: str | None


class Capabilities(Document):
    method: str
    run_id: str | None
    objective: str
    operations: list[str] = Field(description="Yours.")
    schemas: dict[str, Any] = Field(description="The JSON Schema of each of those whose objects have a shape.")
    versions: dict[str, int | str]
    digests: dict[str, str | None] = Field(
        description="Of the configuration, its files, the interpreter, and the packages of a managed environment."
    )
    resources: Resources = Field(description="As the Runner's probe found them.")
    budget: Budget
    limits: dict[str, int]
    capabilities: SerializeAsAny[Document] = Field(description="The method's own.")
    notes: list[str]


class Listed(Cited):
    subject: str | None
    actor: str | None


class State(Document):
    head: str = Field(description="The hash of the last receipt, which names the one before it.")
    budget: Budget
    live_jobs: int
    jobs: list[JobEntry] = Field(description="The newest 50.")
    evidence: list[Listed] = Field(description="The newest 50 that you may read.")
    authorizations: list[AuthorizationEntry] = Field(description="The newest 50.")
    state: SerializeAsAny[Document] = Field(description="The method's own.")


class RequestOutcome(Document):
    original_request_id: str
    outcome: Literal["applied", "not_applied"]
    message: str
    operation: str | None = None
    applied_at_revision: int | None = None
    reply: dict[str, Any] | None = Field(None, description="Its `data`, if you may read that.")


class JobReport(JobEntry):
    terminal: bool
    waiting_for: str | None
    receipt: dict[str, Any] | None = Field(description="Once it has ended, if you may read it.")


class Page(Document):
    artifact_id: str
    kind: str
    text: str
    sha256: str = Field(description="Of this page's text.")
    page: int
    pages: int
    next_artifact_id: str | None
    whole_sha256: str


class Exported(Document):
    manifest_id: str
    sha256: str
    entries: int


def get_capabilities(call: Call, arguments: GetCapabilities) -> Capabilities:
    scope, method = call.scope, backend.of(call.scope)
    call.show(call.cite("configuration"))
    runner = scope.surroundings["runner"]
    machine = transport.machine(runner)
    revision = Revision.objects.filter(pk=scope.surroundings["revision_id"]).first()
    schemas = {one.name: one.arguments.model_json_schema() for one in scope.contract.operations_of(call.actor)}
    found = Capabilities(
        method=scope.method,
        run_id=scope.run_id or None,
        objective=scope.config.objective,
        operations=list(schemas),
        schemas={name: without_titles(schema) for name, schema in schemas.items() if "$defs" in schema},
        versions={"schema": terms.SCHEMA_VERSION, "interface": terms.INTERFACE_VERSION, "product": __version__},
        digests={
            "configuration": scope.configuration_id,
            "files": scope.files_id,
            "python": scope.surroundings["python_sha256"],
            "environment": evidence.digest(revision.packages) if revision else None,
        },
        resources=Resources(
            runner=transport.name_of(runner),
            cpus=machine["cpus"],
            memory_bytes=machine["memory_bytes"],
            gpus=[gpu["name"] for gpu in machine["gpus"]],
            sandboxed=not isolation.sandbox_problem(runner),
            problem=transport.absence(runner) or None,
        ),
        budget=jobs.budget(scope),
        limits={
            "argumentBytes": terms.MAX_ARGUMENT_BYTES,
            "replyBytes": terms.MAX_REPLY_BYTES,
            "pageBytes": PAGE_BYTES,
        },
        capabilities=method.capabilities(call),
        notes=[NO_REPRODUCTION, *method.departures],
    )
    if obstacle := method.obstacle(scope):
        raise Unavailable(*obstacle, **found.camel())
    return found


def get_state(call: Call, arguments: GetState) -> State:
    scope = call.scope
    newest = scope.artifacts.order_by("-created_at")[: 4 * LISTED]
    readable = [artifact for artifact in newest if call.may_read(artifact)][:LISTED]
    newest_jobs = scope.jobs.defer("stages", "done")[:LISTED]
    return State(
        head=scope.head,
        budget=jobs.budget(scope),
        live_jobs=scope.jobs.filter(due_at__isnull=False).count(),
        jobs=[jobs.describe(job, readable=job.is_open_to(call.actor)) for job in newest_jobs],
        evidence=[_listed(artifact) for artifact in readable],
        authorizations=authorizations.newest(scope, LISTED),
        state=backend.of(scope).state(call),
    )


def get_request(call: Call, arguments: GetRequest) -> RequestOutcome:
    asked = arguments.original_request_id
    if (receipt := requests.receipt_of(call.scope.id, asked)) is None:
        message = "It was refused, lost, or is still on its way. Sending it again under the same id is safe."
        return RequestOutcome(original_request_id=asked, outcome="not_applied", message=message)
    artifact = call.scope.artifacts.get(pk=receipt["receipt"])
    data, shown = writes.answer_in(artifact)
    if call.may_read(artifact):
        for piece in shown:
            call.show(piece)
    return RequestOutcome(
        original_request_id=asked,
        outcome="applied",
        message="It was applied, once.",
        operation=receipt["operation"],
        applied_at_revision=data["revision"],
        reply=data if call.may_read(artifact) else None,
    )


def get_job(call: Call, arguments: GetJob) -> JobReport:
    job = jobs.get_job(call.scope, arguments.job_id)
    readable, live = job.is_open_to(call.actor), job.state in Job.LIVE
    queued = Execution.objects.filter(owner=job.id, state=Execution.State.QUEUED).values_list("waiting_for", flat=True)
    if job.receipt:
        call.show(job.receipt)
    return JobReport(
        **dict(jobs.describe(job, readable=readable)),
        terminal=not live,
        waiting_for=(live and (transport.absence(call.scope.surroundings["runner"]) or queued.first())) or None,
        receipt=jobs.receipt_of(job) if job.receipt and readable else None,
    )


def read_artifact(call: Call, arguments: ReadArtifact) -> Page:
    named, number = arguments.artifact_id, 1
    if paged := PAGE_ID.fullmatch(named):
        named, number = paged[1], int(paged[2])
    artifact = call.show(sources.full_text(call, named) if named.endswith(sources.FULL_TEXT) else call.cite(named))
    pages = max(1, math.ceil(artifact.size / PAGE_BYTES))
    if number > pages:
        raise NotFound("page_not_found", f"{artifact.id} has {pages} pages.")
    text = _page(artifact, number)
    return Page(
        artifact_id=artifact.id if number == 1 else f"{artifact.id}.{number}",
        kind=artifact.kind,
        text=text,
        sha256=hashlib.sha256(text.encode()).hexdigest(),
        page=number,
        pages=pages,
        next_artifact_id=f"{artifact.id}.{number + 1}" if number < pages else None,
        whole_sha256=artifact.content_id,
    )


def export_evidence(call: Call, arguments: ExportEvidence) -> Exported:
    chosen = {artifact.id: artifact for artifact in map(call.cite, arguments.selection)}.values()
    entries = [_listed(artifact).camel() | {"size": artifact.size} for artifact in chosen]
    manifest = {"scopeId": call.scope.name, "exportedBy": call.actor, "head": call.scope.head, "evidence": entries}
    call.hold = Hold.over(chosen)  # it names their files, sizes and hashes
    artifact = call.keep("manifest", manifest)
    return Exported(manifest_id=artifact.id, sha256=artifact.content_id, entries=len(entries))


def _listed(artifact: Artifact) -> Listed:
    return Listed(**citation(artifact), subject=artifact.subject or None, actor=artifact.actor or None)


def _page(artifact: Artifact, number: int) -> str:
    """The text of one page of an artifact. A multi-byte character belongs to the page on which it begins."""
    with evidence.open_checked(artifact.content_id) as file:
        file.seek((number - 1) * PAGE_BYTES)
        body, ahead = file.read(PAGE_BYTES), file.read(3)
    whole = body + ahead[: len(ahead) - len(ahead.lstrip(_CONTINUING))]
    try:
        return (whole.lstrip(_CONTINUING) if number > 1 else whole).decode()
    except UnicodeDecodeError:
        raise Invalid("not_text", f"{artifact.id} is not UTF-8 text. Its bytes are at {artifact.uri}.") from None
