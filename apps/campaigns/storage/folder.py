"""The campaign's directory. Apart from frozen/, all of it is a copy of the database and the evidence store."""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.rules.plan import FORMAT_VERSION
from apps.campaigns.rules.records import Kind
from apps.campaigns.schemas import Observation, Summary
from apps.errors import Invalid, NotFound
from apps.ledger import evidence
from apps.projects.storage import files, snapshot
from apps.runners.daemon.filesystem.files import hash_file

# Candidates link their unchanged files to this copy of the baseline. Linked to frozen/ itself, an edit made in
# the best candidate's folder would end the campaign.
SHARED = ".unchanged"
MANUAL = "manual.json"  # in place of campaign.json, in a hand-run campaign
STEP_FILES = {"result": "json", "stdout": "stdout", "stderr": "stderr"}


def pretty(value: Any) -> bytes:
    return json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False).encode() + b"\n"


def head(campaign_id: str, plan_sha256: str, format_version: int = FORMAT_VERSION) -> bytes:
    return pretty({"format_version": format_version, "id": campaign_id, "plan_sha256": plan_sha256})


def seal(summary: bytes) -> bytes:
    """Fill in the checksum of summary.json, which is its last field."""
    body, mark, rest = summary.rpartition(b'"checksum": "')
    blank = body + mark + rest[rest.find(b'"') :]
    return body + mark + hashlib.sha256(blank).hexdigest().encode() + rest[rest.find(b'"') :]


def campaign_id_in(directory: Path) -> str:
    if (directory / MANUAL).is_file():
        message = f"{directory} is a hand-run campaign, which takes only record, decide and dashboard."
        raise NotFound("campaign_not_managed", message)
    try:
        return str(json.loads(files.read_bytes(directory / "campaign.json"))["id"])
    except (Invalid, ValueError, LookupError, TypeError, RecursionError) as error:
        raise NotFound(
            "campaign_not_found", f"{directory} is no campaign: it has no readable campaign.json."
        ) from error


def is_present(campaign: Campaign) -> bool:
    """Whether the campaign's folder exists and is its own: a newer campaign may have taken the path."""
    try:
        return campaign_id_in(campaign.path) == campaign.id
    except NotFound:
        return False


def write_frozen(campaign: Campaign, directory: Path) -> None:
    plan, frozen = campaign.plan, directory / "frozen"
    for name, sha256 in {"baseline": plan.baseline_sha256, "protocol": plan.protocol_sha256}.items():
        snapshot.write(snapshot.load(sha256), frozen / name)
        (frozen / f"{name}.json").write_bytes(evidence.read(sha256))
    if plan.task_sha256:
        (frozen / "TASK.md").write_bytes(evidence.read(plan.task_sha256))
    (directory / "rounds").mkdir()
    (directory / "plan.json").write_bytes(evidence.read(campaign.plan_sha256))
    (directory / "campaign.json").write_bytes(head(campaign.id, campaign.plan_sha256))


@contextlib.contextmanager
def writing(campaign: Campaign) -> Iterator[None]:
    with (campaign.path / "campaign.json").open("r+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def write_records(campaign: Campaign, summary: Summary, target: Path) -> list[str]:
    """Write missing attempts, state.json and summary.json, and return their names. Hold the `writing` lock."""
    lacking = {
        one.id: one.folder for one in summary.attempts if one.folder and not (campaign.path / one.folder).exists()
    }
    for attempt in campaign.attempts.filter(pk__in=lacking):
        _write_attempt(campaign, attempt, target)
    state = summary.status.model_dump_json(indent=2).encode() + b"\n"
    whole = summary.model_copy(update={"state_sha256": hashlib.sha256(state).hexdigest()}).model_dump_json(indent=2)
    overviews = {"state.json": state, "summary.json": seal(whole.encode() + b"\n")}
    for name, content in overviews.items():
        replace(target / name, content)
    return [*lacking.values(), *overviews]


def replace(path: Path, content: bytes) -> None:
    """Replace a file atomically."""
    draft = path.with_name(f".{path.name}")  # so its writers must hold a lock
    draft.unlink(missing_ok=True)
    with draft.open("xb") as file:
        file.write(content)
    draft.replace(path)


def _write_attempt(campaign: Campaign, attempt: Attempt, target: Path) -> None:
    draft = target / f".{attempt.id}"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    content = evidence.read(str(attempt.observation_id))
    observation = Observation.model_validate_json(content)
    execution = evidence.read(observation.execution_sha256)
    (draft / "observation.json").write_bytes(content)
    (draft / "execution.json").write_bytes(execution)
    if observation.error:
        (draft / "coordinator-error.json").write_bytes(pretty(observation.error))
    for sha256 in observation.facts.knowledge:
        (draft / "knowledge").mkdir(exist_ok=True)
        (draft / "knowledge" / f"{sha256}.json").write_bytes(evidence.read(sha256))
    (draft / "steps").mkdir()
    for step in (step for block in json.loads(execution)["blocks"] for step in block["steps"]):
        for name, suffix in STEP_FILES.items():
            if step[name]:
                (draft / "steps" / f"{step['name']}.{suffix}").write_bytes(evidence.read(step[name]))
    if not Kind(attempt.kind).is_aside:
        baseline = snapshot.load(campaign.plan.baseline_sha256)
        if target == campaign.path and not os.path.lexists(target / SHARED):
            snapshot.write(baseline, draft / SHARED)
            (draft / SHARED).rename(target / SHARED)
        _write_candidate(campaign, attempt, snapshot.apply(baseline, attempt.changes), draft / "candidate")
    (target / attempt.folder).parent.mkdir(exist_ok=True)
    draft.rename(target / attempt.folder)


def is_link(path: str, sha256: str) -> bool:
    """Whether a path is a symbolic link whose target has this hash."""
    return os.path.islink(path) and hashlib.sha256(os.readlink(os.fsencode(path))).hexdigest() == sha256  # noqa: PTH114, PTH115


def _write_candidate(campaign: Campaign, attempt: Attempt, manifest: snapshot.Manifest, target: Path) -> None:
    snapshot.make_folders(manifest, target)
    unlinked = {
        path: entry
        for path, entry in manifest.items()
        if path in attempt.changes or not _link(f"{campaign.path}/{SHARED}/{path}", f"{target}/{path}", entry)
    }
    snapshot.write(unlinked, target)


def _link(source: str, target: str, entry: snapshot.Entry) -> bool:
    with contextlib.suppress(OSError):
        if os.lstat(source).st_mode == stat.S_IFREG | entry.mode and hash_file(source) == entry.sha256:
            os.link(source, target)
            return True
    return False
