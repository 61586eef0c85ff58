"""Detect drift: a change to a campaign's frozen files."""

import errno
import stat
from pathlib import Path

from django.db import transaction
from django.utils import timezone

from apps.campaigns.models import Campaign
from apps.campaigns.rules.plan import Plan
from apps.campaigns.storage import folder
from apps.errors import Invalid, Outage
from apps.ledger import events, evidence
from apps.projects.storage import snapshot
from apps.projects.storage.snapshot_rules import LINK
from apps.runners.daemon.filesystem.files import hash_file

# Errors that show that a path has changed. Any other, such as a network disk's, says nothing about the files.
_PATH_ERRORS = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG)


def check(campaign: Campaign, *, thorough: bool) -> str:
    """The cause of drift, or nothing. Unless thorough, files whose stat is unchanged are not hashed again.

    Drift blocks an unfinished campaign for good. A finished one keeps its state, and shows no score while it lasts.
    While the files cannot be read, a thorough check raises Outage, and any other gives what was last found.
    """
    if campaign.drifted:
        return campaign.blocked_reason
    if not folder.is_present(campaign):
        return ""
    try:
        found = signature(campaign.path)
    except (Invalid, OSError):
        found = ""
    unchanged = found and found == campaign.frozen_signature and not thorough
    try:
        cause = "" if unchanged else _cause(campaign.path, campaign.plan, campaign.plan_sha256)
    except Outage:
        if thorough:
            raise
        return campaign.blocked_reason if campaign.hides_scores else ""
    row = Campaign.objects.filter(pk=campaign.pk)
    if not cause and found != campaign.frozen_signature:
        row.update(frozen_signature=found)
    if campaign.state == Campaign.State.COMPLETED and cause != campaign.blocked_reason:
        row.update(blocked_reason=cause, folder_due_at=timezone.now())  # the reason is for lists, which read no folder
        campaign.blocked_reason = cause
    elif cause:
        with transaction.atomic():
            now = timezone.now()
            blocked = {"state": Campaign.State.BLOCKED, "blocked_reason": cause, "ended_at": now, "folder_due_at": now}
            if row.filter(drifted=False).exclude(state=Campaign.State.COMPLETED).update(drifted=True, **blocked):
                events.append(campaign.stream, campaign.id, "campaign.drifted", cause=cause)
        campaign.refresh_from_db()
    return cause


def find(directory: Path, plan: Plan, plan_sha256: str) -> str:
    """The cause of drift, or an empty string. It needs only the folder, and no database."""
    try:
        return _cause(directory, plan, plan_sha256)
    except Outage as outage:
        return outage.message


def _cause(directory: Path, plan: Plan, plan_sha256: str) -> str:
    try:
        difference = _difference(directory, plan, plan_sha256)
    except (Invalid, OSError) as error:
        failure = error.__cause__ if isinstance(error, Invalid) else error
        difference = str(error).rstrip(".")
        if isinstance(failure, OSError):
            difference = f"{failure.filename or directory} cannot be read ({failure.strerror})"
            if failure.errno not in _PATH_ERRORS:
                raise Outage("frozen_unreadable", f"{difference}. Try again once it can be.") from error
    return difference and f"Drift: {difference}. What was frozen cannot be trusted any more."


def _difference(directory: Path, plan: Plan, plan_sha256: str) -> str:
    found = {path: status for path, status in snapshot.walk(directory, "frozen") if not stat.S_ISDIR(status.st_mode)}
    if (directory / "plan.json").exists():
        found["plan.json"] = (directory / "plan.json").lstat()

    def differs(path: str, sha256: str, mode: int | None = None) -> str:
        status = found.pop(path, None)
        if status is None:
            return f"{path} was removed"
        if mode == LINK:
            return "" if folder.is_link(f"{directory}/{path}", sha256) else f"{path} was changed"
        if not stat.S_ISREG(status.st_mode):
            return f"{path} was changed"
        if mode not in (None, status.st_mode & 0o777):  # before the hash, which the new ones may forbid
            return f"the permissions of {path} were changed"
        return "" if hash_file(f"{directory}/{path}") == sha256 else f"{path} was changed"

    if difference := differs("plan.json", plan_sha256):
        return difference
    if plan.task_sha256 and (difference := differs("frozen/TASK.md", plan.task_sha256)):
        return difference
    for name, sha256 in {"baseline": plan.baseline_sha256, "protocol": plan.protocol_sha256}.items():
        if difference := differs(f"frozen/{name}.json", sha256):
            return difference
        for path, entry in snapshot.parse((directory / f"frozen/{name}.json").read_bytes()).items():
            if difference := differs(f"frozen/{name}/{path}", entry.sha256, entry.mode):
                return difference
    return f"{min(found)} was added" if found else ""


def signature(directory: Path) -> str:
    """A hash of the frozen files' stat. While it holds, they need not be hashed again."""
    entries = [("plan.json", (directory / "plan.json").lstat()), *snapshot.walk(directory, "frozen")]
    return evidence.digest(sorted((path, s.st_ctime_ns, s.st_size, s.st_ino, s.st_mode) for path, s in entries))
