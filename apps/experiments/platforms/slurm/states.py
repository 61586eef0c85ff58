"""A job's status from its sightings. It is decided by Slurm's state, and never by an exit code or by absence."""

import dataclasses
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from apps.experiments.platforms import FINAL, Elements, Handle, Missing, Observation
from apps.experiments.platforms.slurm import indices
from apps.experiments.platforms.slurm.sightings import PLAIN, Sighting

MAY_REQUEUE = ("NODE_FAIL", "PREEMPTED")
STATUSES = {
    "COMPLETED": "succeeded",
    "CANCELLED": "cancelled",
    **dict.fromkeys(("FAILED", "TIMEOUT", "OUT_OF_MEMORY", "BOOT_FAIL", "DEADLINE", *MAY_REQUEUE), "failed"),
    "TERMINATED": "failed",  # our word, for a record that cannot say who sent the signal
    **dict.fromkeys(("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED"), "queued"),
    **dict.fromkeys(("RESV_DEL_HOLD", "SPECIAL_EXIT", "EXPEDITING", "POWER_UP_NODE"), "queued"),
    **dict.fromkeys(("LAUNCH_FAILED", "RECONFIG_FAIL"), "queued"),  # flags, after which Slurm may try again
    **dict.fromkeys(("RUNNING", "COMPLETING", "SUSPENDED", "STOPPED", "SIGNALING", "STAGE_OUT", "RESIZING"), "running"),
}
NEVER_STARTS = (
    "PartitionConfig",
    "PartitionNodeLimit",
    "PartitionTimeLimit",
    "BadConstraints",
    "DependencyNeverSatisfied",
)
GONE = "Slurm no longer knows the job, and it left no record of how it ended."


def status_of(seen: Sighting) -> str:
    return "queued" if seen.state in MAY_REQUEUE and seen.may_requeue else STATUSES.get(seen.state, "unknown")


def unaccounted(job: Handle, sightings: Sequence[Sighting]) -> set[int]:
    """The indices that had not ended at the last poll, and that no sighting covers now."""
    if not job.elements:
        return set() if sightings else {PLAIN}
    open_groups = (group for group in job.elements if group.status not in FINAL)
    unended = {index for group in open_groups for index in indices.read(group.indices)}
    return unended.difference(*(seen.indices for seen in sightings))


def split_remainder(job: Handle, sightings: Sequence[Sighting]) -> tuple[list[Sighting], list[Sighting]]:
    """Split off an array's rows with no index, which stand for its last pending elements once they are cancelled."""
    is_array = job.elements or any(seen.indices != [PLAIN] for seen in sightings)
    remainder = [seen for seen in sightings if is_array and seen.indices == [PLAIN]]
    return [seen for seen in sightings if seen not in remainder], remainder


def not_requeued(job: Handle, gone: set[int]) -> list[Sighting]:
    """Final sightings for elements that had failed at the last poll, and have left the queue without a rerun."""
    last = [(group.state, indices.read(group.indices)) for group in job.elements] or [(job.state, [PLAIN])]
    return [
        Sighting(words=f"It was {state}, and has left the queue.", indices=left, state=state)
        for state, among in last
        if state in MAY_REQUEUE and (left := sorted(gone.intersection(among)))
    ]


def duplicates(job_id: str, memo: Mapping[str, str]) -> str:
    twins = memo.get("twins")
    return f"Slurm made it more than once. Only {job_id} is watched, and not {twins}." if twins else ""


def observe(job: Handle, job_id: str, sightings: Sequence[Sighting], offset: float) -> Observation | Missing:
    """Combine a job's sightings into one observation. The cluster's clock is `offset` seconds ahead of ours."""
    if sightings and sightings[0].indices == [PLAIN]:
        only = sightings[0]
        status = status_of(only)
        seen = Observation(status=status, answer="", state=only.state, exit_code=_exit_code(only), detail=_detail(only))
    elif job.elements or sightings:
        seen = _array(job, sightings, offset)
    else:
        return Missing(GONE)
    if seen.state == "GONE" and (seen.elements == job.elements or len(seen.elements) == 1):
        return Missing(f"{GONE} {seen.detail}")
    begun = [one for one in sightings if _has_begun(one)]
    start, end = min((one.started or 0 for one in begun), default=0), max((one.ended or 0 for one in begun), default=0)
    whole = not any(group.seconds for group in job.elements if group.status in FINAL)
    return dataclasses.replace(
        seen,
        answer="\n".join(one.words for one in sightings),
        native_id=job_id,
        detail=f"{seen.detail} {duplicates(job_id, job.memo)}".strip(),
        started_at=datetime.fromtimestamp(start - offset, UTC) if start and whole else None,
        ended_at=datetime.fromtimestamp(end - offset, UTC) if end and seen.status in FINAL else None,
        cpus=max((one.cpus for one in sightings if one.cpus is not None), default=None),
        gpus=max((one.gpus for one in sightings if one.gpus is not None), default=None),
    )


def _array(job: Handle, sightings: Sequence[Sighting], offset: float) -> Observation:
    groups = _groups(job, sightings, offset)
    counts: Counter[str] = Counter()
    for group in groups:
        counts[group.status] += group.count
    # Where some ending is not known, a failure or a cancellation of another still decides it. A success does not.
    status = next(filter(counts.__getitem__, ("running", "queued", "failed", "cancelled", "unknown", "succeeded")))
    if any(status_of(seen) == "unknown" for seen in sightings) and status in FINAL:
        status = "unknown"
    tally = ", ".join(f"{count:,} {word}" for word, count in sorted(counts.items()))
    bad = [f"{group.state}: {group.indices[:100]}" for group in groups if group.status == "failed"][:5]
    why = [_detail(seen) for seen in sightings if status_of(seen) == status and status in ("queued", "failed")][:1]
    detail = " ".join([f"Of {counts.total():,} elements: {tally}.", *(f"{line}." for line in bad), *why]).strip()
    codes = {group.exit_code for group in groups if group.status == status}
    return Observation(
        status=status,
        answer="",
        state=next(group.state for group in groups if group.status == status),
        exit_code=codes.pop() if len(codes) == 1 else None,
        detail="" if status == "succeeded" else detail,
        elements=groups,
    )


def _groups(job: Handle, sightings: Sequence[Sighting], offset: float) -> list[Elements]:
    """Group an array's elements by state. An element that had ended stays so, unless it is in the queue again."""
    Key = tuple[str, str, int | None]
    keys: dict[int, Key] = dict.fromkeys(unaccounted(job, sightings) - {PLAIN}, ("unknown", "GONE", None))
    seconds, starts = Counter[Key](), dict[Key, list[float]]()
    for group in (group for group in job.elements if group.status in FINAL):
        keys |= dict.fromkeys(indices.read(group.indices), key := (group.status, group.state, group.exit_code))
        seconds[key] += round(group.seconds)
    for seen in sightings:
        key = (status_of(seen), seen.state, _exit_code(seen))
        for index in (index for index in seen.indices if index not in keys or key[0] not in FINAL):
            keys[index] = key
            if _has_begun(seen) and key[0] in FINAL:
                seconds[key] += max(0, (seen.ended or 0) - (seen.started or 0))
            elif _has_begun(seen):
                starts.setdefault(key, []).append((seen.started or 0) - offset)
    members: dict[Key, list[int]] = {}
    for index, key in sorted(keys.items()):
        members.setdefault(key, []).append(index)
    return [
        Elements(
            indices=indices.spell(among),
            count=len(among),
            status=key[0],
            state=key[1],
            exit_code=key[2],
            seconds=seconds[key],
            since=statistics.mean(starts[key]) if key in starts else None,
        )
        for key, among in members.items()
    ]


def _has_begun(seen: Sighting) -> bool:
    """Whether it ever ran. A pending job's start is a forecast, and one cancelled in the queue starts as it ends."""
    never_ran = seen.state == "CANCELLED" and seen.started == seen.ended and not seen.signal
    return bool(seen.started) and status_of(seen) != "queued" and not never_ran


def _exit_code(seen: Sighting) -> int | None:
    """The program's exit code, if known. Slurm also reports 0 for many endings that were not the program's."""
    return 0 if seen.state == "COMPLETED" else seen.exit_code or None if seen.state == "FAILED" else None


def _detail(seen: Sighting) -> str:
    reason = "" if seen.reason in ("", "None", "NonZeroExitCode") else seen.reason
    if seen.state == "PENDING":
        advice = " As it stands it will not start: cancel it, and change the request." if reason in NEVER_STARTS else ""
        return f"Pending: {reason}.{advice}" if reason else ""
    if seen.state == "FAILED":
        if seen.exit_code:
            return ""
        if 0 < seen.signal < 32:
            return f"It was killed by signal {seen.signal}."
        if seen.exit_code is None and not seen.signal:
            return f"Slurm gives no exit code{f', and says: {reason}' if reason else ''}."
        return "Slurm could not launch it. Does the folder for its output exist, on the compute nodes too?"
    if seen.state == "TERMINATED":
        return "It was ended by SIGTERM, and Slurm no longer says why."
    if seen.state in ("RUNNING", "COMPLETING", "COMPLETED", "CANCELLED"):
        return ""
    return f"Slurm says {seen.state}{', and may requeue it' if seen.state in MAY_REQUEUE and seen.may_requeue else ''}."
