"""Dispatch jobs: records of work handed to a new conversation, so that it is opened once and its results are kept."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from apps.accounts.users import Caller
from apps.benchmarks import briefing, catalogue
from apps.benchmarks.arguments import (
    MAX_ARTIFACT_BYTES,
    MAX_NOTE_CHARACTERS,
    BindArguments,
    PrepareArguments,
    RecordArguments,
)
from apps.benchmarks.models import DispatchJob
from apps.benchmarks.schemas import Dispatched, Job, Prepared, StoredFile
from apps.campaigns import status
from apps.campaigns.access import get_campaign
from apps.campaigns.arguments import Usage
from apps.campaigns.models import Campaign
from apps.campaigns.rules.plan import Origin
from apps.errors import Conflict, Invalid, NotFound
from apps.ledger import events, evidence, requests
from apps.projects import access, organise
from apps.projects.models import Role, Session
from apps.version import __version__

MAX_RECORDS = 200
SHOWN_ARTIFACTS = 20
State = DispatchJob.State


def visible_jobs(caller: Caller) -> QuerySet[DispatchJob]:
    rows = DispatchJob.objects.filter(session__in=access.visible_sessions(caller))
    return rows.select_related("session__project", "campaign__latest").prefetch_related("records")


def get_job(caller: Caller, job_id: str) -> DispatchJob:
    return access.by_id(visible_jobs(caller), job_id, "job_not_found", "dispatch job")


def prepare(caller: Caller, given: PrepareArguments) -> Prepared:
    session = organise.session_for_work(caller, given.session)
    pack = catalogue.find(given.pack) if given.pack else None
    job = DispatchJob(session=session, created_by=caller.user, product_version=__version__)
    job.title, job.workspace, job.max_minutes = given.title, given.workspace, given.max_minutes
    job.pack, job.pack_version = (pack.id, pack.version) if pack else ("", "")
    job.prompt_id = evidence.store(briefing.prompt(job, given.prompt, at_console=caller.at_console).encode())

    def store() -> requests.Receipt:
        job.save(force_insert=True)
        events.append(job.stream, job.id, "dispatch.prepared", caller, title=job.title)
        return {"job": job.id}

    receipt = requests.once(f"{session.id}:dispatch", given.request_id, given.model_dump(exclude_defaults=True), store)
    return _with_prompt(get_job(caller, receipt["job"]))


def dispatch(caller: Caller, job: DispatchJob) -> Dispatched:
    """Claim the right to open the job's conversation. The claim is stored first, so a crash never leads to two."""
    with _changing(caller, job) as fresh:
        if first := fresh.state == State.PREPARED:
            fresh.state, fresh.dispatched_at = State.DISPATCHED, timezone.now()
            events.append(job.stream, job.id, "dispatch.claimed", caller)
    reply = Dispatched(**dict(_with_prompt(get_job(caller, job.id))), may_create=first)
    if first:
        reply.message = "Open one new conversation, without your history, and give it the prompt. Then bind its id."
    return reply


def bind(caller: Caller, job: DispatchJob, given: BindArguments) -> Job:
    with _changing(caller, job) as fresh:
        if fresh.state == State.PREPARED:
            raise Conflict("not_dispatched", "Dispatch the job first: only that gives leave to open a conversation.")
        if fresh.state == State.DISPATCHED:
            fresh.state, fresh.host, fresh.native_id = State.BOUND, given.host, given.session_id
            fresh.receipt_id = _store_note(given.receipt, "receipt")
            events.append(job.stream, job.id, "dispatch.bound", caller, host=given.host, native_id=given.session_id)
        elif (fresh.host.lower(), fresh.native_id) != (given.host.lower(), given.session_id):
            message = f"The job is bound to {fresh.native_id} of {fresh.host}. Another conversation needs a new job."
            raise Conflict("already_bound", message)
    return describe(get_job(caller, job.id))


def record(caller: Caller, job: DispatchJob, given: RecordArguments) -> Job:
    """Store what the host reports of the conversation. Sending the same record again changes nothing."""
    access.require(caller, job.session.project, Role.EDITOR)
    if sum(len(artifact.content) for artifact in given.artifacts) > MAX_ARTIFACT_BYTES:
        raise Invalid("artifact_too_large", "The artifacts of one record may have 20 MiB in all.")
    if len({artifact.name for artifact in given.artifacts}) < len(given.artifacts):
        raise Invalid("invalid_arguments", "Two artifacts have the same name.")
    usage, observation = _usage(given.observation), _store_note(given.observation, "observation")
    files = [{"name": a.name, "sha256": evidence.store(a.content), "size": len(a.content)} for a in given.artifacts]
    with _changing(caller, job) as fresh:
        if fresh.state == State.PREPARED:
            raise Conflict("not_dispatched", "The job has not been dispatched, so there is nothing to record.")
        if given.campaign_id:
            _attach(caller, fresh, get_campaign(caller, given.campaign_id))
        earlier = list(fresh.records.values_list("observation", "artifacts"))
        if (observation, files) not in earlier:
            if len(earlier) >= MAX_RECORDS:
                raise Conflict("too_many_records", f"A job keeps at most {MAX_RECORDS} records.")
            fresh.records.create(observation_id=observation, usage=usage, artifacts=files, created_by=caller.user)
            events.append(job.stream, job.id, "dispatch.recorded", caller, artifacts=len(files))
    return describe(get_job(caller, job.id))


def admit(job: DispatchJob, session: Session, origin: Origin | None, max_minutes: float | None) -> None:
    """Raise Conflict unless a campaign with these settings is the one that the job asks for."""
    found = f"{origin.name} {origin.version}" if origin else "no pack"
    if job.state == State.PREPARED:
        raise Conflict("not_dispatched", "The job has not been dispatched.")
    if session.project_id != job.stream:
        raise Conflict("other_project", "The job is of another Project.")
    if job.product_version != __version__:
        message = f"The job is for ScienceDiscovery {job.product_version}, and this is {__version__}."
        raise Conflict("version_differs", message)
    if job.pack and found != f"{job.pack} {job.pack_version}":
        raise Conflict("version_differs", f"The job is for {job.pack} {job.pack_version}, and this is {found}.")
    if (max_minutes or 0) > job.max_minutes:
        raise Conflict("over_budget", f"The job allows {job.max_minutes:g} minutes.")


def link(caller: Caller, job: DispatchJob, campaign: Campaign) -> None:
    with _changing(caller, job) as fresh:
        _attach(caller, fresh, campaign)


def describe(job: DispatchJob) -> Job:
    records, final = list(job.records.all()), status.final_of(job.campaign) if job.campaign else None
    newest = {file["name"]: StoredFile(**file) for row in records for file in row.artifacts}
    return Job.from_row(
        job,
        **{name: getattr(job, name) or None for name in ("pack", "pack_version", "host", "native_id", "campaign_id")},
        url=f"{settings.PUBLIC_URL}/dispatch-jobs/{job.id}",
        prompt_sha256=job.prompt_id,
        receipt_sha256=job.receipt_id,
        records=len(records),
        usage=next((row.usage for row in reversed(records) if row.usage), None),
        artifacts=list(newest.values())[-SHOWN_ARTIFACTS:],
        complete=final is not None,
        final=final,
        message=f"The final says {final.verdict}. {final.headline}" if final else _incomplete(job),
    )


def kept_file(job: DispatchJob, sha256: str) -> tuple[str, bytes]:
    """The name and the bytes of one of the job's files."""
    names = {job.prompt_id: "prompt.md", job.receipt_id: "receipt.txt"}
    for row in job.records.all():
        names |= {row.observation_id: "observation.txt", **{file["sha256"]: file["name"] for file in row.artifacts}}
    if sha256 not in names:
        raise NotFound("file_not_found", "This job keeps no file with that hash.")
    return names[sha256], evidence.read(sha256)


def _incomplete(job: DispatchJob) -> str:
    if job.state == State.PREPARED:
        return "Nothing has been opened yet. Dispatch the job."
    if job.campaign:
        return f"The work is incomplete: its campaign is {job.campaign.state}, and has had no final."
    if job.state == State.DISPATCHED:
        return (
            "The work is incomplete. Leave to open a conversation was given once, and none is bound. "
            "Look for it in the host, and bind it; if there is none, prepare a new job."
        )
    return "The work is incomplete: no campaign is known for it, so there is no final."


def _with_prompt(job: DispatchJob) -> Prepared:
    return Prepared(**dict(describe(job)), prompt=evidence.read(job.prompt_id).decode())


def _attach(caller: Caller, job: DispatchJob, campaign: Campaign) -> None:
    if job.campaign_id == campaign.id:
        return
    if job.campaign_id or DispatchJob.objects.filter(campaign=campaign).exists():
        raise Conflict("already_linked", "A job has one campaign and a campaign one job, and one of these has its own.")
    admit(job, campaign.session, campaign.plan.origin, campaign.plan.max_minutes)
    if campaign.one_off or not job.dispatched_at or campaign.created_at < job.dispatched_at:
        raise Conflict("other_work", f"{campaign.id} is not a campaign that was started after the job was dispatched.")
    job.campaign = campaign
    events.append(job.stream, job.id, "dispatch.linked", caller, campaign=campaign.id)


def _store_note(note: dict[str, Any] | str, what: str) -> str:
    text = note if isinstance(note, str) else json.dumps(note, indent=2, ensure_ascii=False)
    if len(text) > MAX_NOTE_CHARACTERS:
        raise Invalid("invalid_arguments", f"The {what} is larger than 1 MiB. Send the long part as an artifact.")
    return evidence.store(text.encode(errors="replace"))


def _usage(observation: dict[str, Any] | str) -> dict[str, Any] | None:
    """The token usage in an observation, or None if the host counts in other terms."""
    with contextlib.suppress(Invalid):
        return Usage.parse(observation.get("usage") if isinstance(observation, dict) else None).plain()
    return None


@contextlib.contextmanager
def _changing(caller: Caller, job: DispatchJob) -> Iterator[DispatchJob]:
    access.require(caller, job.session.project, Role.EDITOR)
    with transaction.atomic():
        yield (fresh := DispatchJob.objects.select_for_update().get(pk=job.pk))
        fresh.save()
