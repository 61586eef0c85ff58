"""Parse squeue's rows, sacct's rows and a job's own record into one form, the Sighting."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from apps.experiments.platforms.slurm import indices

PLAIN = -1  # the index of a job that is no array
UNREADABLE = "UNREADABLE"  # our state for a row that cannot be parsed
# The name and the script's path come last, since they may hold the separator.
SQUEUE_FIELDS = (
    *("ArrayJobID", "ArrayTaskID", "State", "exit_code", "Requeue", "StartTime", "EndTime", "NumCPUs", "NumNodes"),
    *("NumTasks", "tres-alloc", "tres-per-job", "tres-per-node", "tres-per-task", "Reason", "Name|Command"),
)
_FORMAT = f"--Format={'|'.join(SQUEUE_FIELDS).replace('|', ':|,')}:"
# Without --me, squeue loads every job of the cluster unless it is asked for exactly one.
SQUEUE = ("squeue", "--me", "--noheader", "--all", "--states=all", _FORMAT)
SACCT_FIELDS = ("JobID", "State", "ExitCode", "Start", "End", "NCPUS", "AllocTRES", "JobName")
SACCT = ("sacct", "--allocations", "--noheader", "--parsable2", f"--format={','.join(SACCT_FIELDS)}")
VARIABLES = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}  # seconds since 1970, and whole lists of indices
_CAUSES = {"TIME LIMIT": "TIMEOUT", "PREEMPTION": "PREEMPTED", "NODE FAILURE": "NODE_FAIL", "REQUEUE": "REQUEUED"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Sighting:
    """What one source says of a job, or of some elements of an array."""

    words: str
    indices: list[int]
    state: str
    name: str = ""
    command: str = ""
    exit_code: int | None = None
    signal: int = 0
    may_requeue: bool = False
    reason: str = ""
    started: int | None = None
    ended: int | None = None
    cpus: int | None = None
    gpus: int | None = None


def from_squeue(output: str) -> dict[str, list[Sighting]]:
    return _by_job("squeue", output, SQUEUE_FIELDS, _queued)


def from_sacct(output: str) -> dict[str, list[Sighting]]:
    return _by_job("sacct", output, SACCT_FIELDS, _accounted)


def record_name(index: int) -> str:
    return "job" if index == PLAIN else str(index)


def read_record(text: str) -> dict[str, str]:
    """Parse the name=value lines that job.sh writes."""
    return dict(line.partition("=")[::2] for line in text.split("\n"))


def from_record(index: int, text: str) -> Sighting | None:
    """The sighting in a job's own record, or None unless the record shows that the job ended."""
    record = read_record(text)
    code, notice = _number(record.get("exit", "")), record.get("notice", "")
    cause = ""
    if record.get("stopped"):  # whatever code it then chose to exit with
        (state, cause), code = _stopped_by(notice), None
    elif code is None:
        return None
    else:
        state = "FAILED" if code else "COMPLETED"
    times = {name: _number(record.get(name, "")) for name in ("started", "ended")}
    words = f"The job's own record, {record_name(index)}:\n{text}"
    return Sighting(words=words, indices=[index], state=state, exit_code=code, reason=cause, **times)  # type: ignore[arg-type]


def _stopped_by(notice: str) -> tuple[str, str]:
    """The state and the cause in the line that Slurm writes to the error output of a job that it ends."""
    if not notice:
        return "TERMINATED", ""
    words = re.sub(r".*\*\*\* JOB \S+ ON \S+ (CANCELLED AT \S+)?", "", notice).strip("* \r")
    if not words or words.upper().startswith("DUE TO SIGNAL"):  # how scancel shows, in older and newer releases
        return "CANCELLED", ""
    return next((state for cause, state in _CAUSES.items() if cause in words), "FAILED"), words


def _by_job(
    program: str, output: str, fields: Sequence[str], parse: Callable[[str, dict[str, str]], Sighting]
) -> dict[str, list[Sighting]]:
    """Parse rows, by job id. One that is malformed becomes UNREADABLE, so that it cannot pass for an absent job.

    A line that starts with no job id is a site's banner or continues a name. Output with only those raises ValueError.
    """
    found = defaultdict(list)
    for line in output.strip().split("\n"):
        if job := re.match(r"([0-9]+(?:\+[0-9]+)?)[|_]", line):
            words, values = f"{program}: {line}", map(str.strip, line.split("|", len(fields) - 1))
            try:
                found[job[1]].append(parse(words, dict(zip(fields, values, strict=True))))
            except ValueError:
                found[job[1]].append(Sighting(words=words, indices=[], state=UNREADABLE))
    if output.strip() and not found:
        raise ValueError(output.strip()[:200])
    return found


def _queued(words: str, row: dict[str, str]) -> Sighting:
    (code, signal), (name, _, command) = _ending(row["exit_code"]), row["Name|Command"].rpartition("|")
    return Sighting(
        words=words,
        indices=[PLAIN] if row["ArrayTaskID"] == "N/A" else indices.read(row["ArrayTaskID"]),
        state=row["State"],
        name=name,
        command=command,
        exit_code=code,
        signal=signal,
        may_requeue=row["Requeue"] != "0",
        reason=row["Reason"],
        started=_number(row["StartTime"]),
        ended=_number(row["EndTime"]),
        cpus=_number(row["NumCPUs"]),
        gpus=_gpus_of(row),
    )


def _accounted(words: str, row: dict[str, str]) -> Sighting:
    elements, (code, signal) = row["JobID"].partition("_")[2], _ending(row["ExitCode"])
    return Sighting(
        words=words,
        indices=indices.read(elements) if elements else [PLAIN],
        state=row["State"].partition(" ")[0],  # CANCELLED by 1000
        name=row["JobName"],
        exit_code=code,
        signal=signal,
        started=_number(row["Start"]),
        ended=_number(row["End"]),
        cpus=_number(row["NCPUS"]) or None,
        gpus=_gpus(row["AllocTRES"]) or None,
    )


def _ending(text: str) -> tuple[int | None, int]:
    """The exit code and the signal. Older squeues print wait()'s status, or one of Slurm's own error numbers."""
    if text in ("", "N/A"):
        return None, 0
    if ":" in text:
        code, signal = map(int, text.split(":"))
        return None if signal else code, signal
    raw = int(text)
    return raw >> 8 if raw % 256 == 0 else None, raw % 128


def _number(text: str) -> int | None:
    """A number, or None for the several words, and the one huge number, that Slurm prints for none."""
    return int(text) if re.fullmatch(r"[0-9]{1,10}", text) and int(text) < 2**32 - 2 else None


def _gpus_of(row: dict[str, str]) -> int:
    """A squeue row's GPUs. Only a cluster that accounts for GPUs has them in tres-alloc."""
    return (
        _gpus(row["tres-alloc"])
        or _gpus(row["tres-per-job"])
        or _gpus(row["tres-per-node"]) * (_number(row["NumNodes"].partition("-")[0]) or 1)
        or _gpus(row["tres-per-task"]) * (_number(row["NumTasks"]) or 1)
    )


def _gpus(tres: str) -> int:
    """Count the GPUs in a TRES list: gres/gpu=2,gres/gpu:a100=2, or gres:gpu:a100:2, or gpu."""
    matches = [re.fullmatch(r"(?:gres[:/])?gpu(:.+?)??(?:[:=]([0-9]+))?", part) for part in tres.split(",")]
    counts = [(match[1], int(match[2] or 1)) for match in matches if match]
    return sum(count for kind, count in counts if not kind) or sum(count for _, count in counts)
