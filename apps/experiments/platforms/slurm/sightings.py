"""Parse squeue's rows, sacct's rows and a job's own record into one form, the Sighting."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from apps.experiments.platforms.slurm import indices

PLAIN = -1  # the index of a job that is no array
# The name and the script's path come last, since they may hold the separator.
SQUEUE_FIELDS = (
    *("ArrayJobID", "ArrayTaskID", "State", "exit_code", "Requeue", "StartTime", "EndTime", "NumCPUs", "NumNodes"),
    *("NumTasks", "tres-alloc", "tres-per-job", "tres-per-node", "tres-per-task", "Reason", "Name|Command"),
)
SQUEUE = ("squeue", "--noheader", "--all", "--states=all", f"--Format={'|'.join(SQUEUE_FIELDS).replace('|', ':|,')}:")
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
    """Parse squeue's output, by job id. A malformed row raises ValueError, lest it pass for an absent job."""
    found = defaultdict(list)
    for line, row in _rows(output, SQUEUE_FIELDS):
        (code, signal), (name, _, command) = _ending(row["exit_code"]), row["Name|Command"].rpartition("|")
        sighting = Sighting(
            words=f"squeue: {line}",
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
        found[row["ArrayJobID"]].append(sighting)
    return found


def from_sacct(output: str) -> dict[str, list[Sighting]]:
    found = defaultdict(list)
    for line, row in _rows(output, SACCT_FIELDS):
        (job, _, elements), (code, signal) = row["JobID"].partition("_"), _ending(row["ExitCode"])
        sighting = Sighting(
            words=f"sacct: {line}",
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
        found[job].append(sighting)
    return found


def record_name(index: int) -> str:
    return "job" if index == PLAIN else str(index)


def read_record(text: str) -> dict[str, str]:
    """Parse the name=value lines that job.sh writes."""
    return dict(line.partition("=")[::2] for line in text.split("\n"))


def from_record(index: int, text: str) -> Sighting | None:
    """The sighting in a job's own record, or None unless the record shows that the job ended."""
    record = read_record(text)
    code, notice = _number(record.get("exit", "")), record.get("notice", "")
    if record.get("stopped"):  # whatever code it then chose to exit with
        causes = (state for words, state in _CAUSES.items() if words in notice.partition("DUE TO")[2])
        state, code = next(causes, "CANCELLED" if notice else "TERMINATED"), None
    elif code is None:
        return None
    else:
        state = "FAILED" if code else "COMPLETED"
    times = {name: _number(record.get(name, "")) for name in ("started", "ended")}
    words = f"The job's own record, {record_name(index)}:\n{text}"
    return Sighting(words=words, indices=[index], state=state, exit_code=code, **times)  # type: ignore[arg-type]


def _rows(output: str, fields: Sequence[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Each line with its fields. A later line that starts with no job id continues a name, and is skipped."""
    for number, line in enumerate(output.strip().splitlines()):
        if not number or re.match(r"[0-9]+[|_+]", line):
            if len(values := line.split("|", len(fields) - 1)) != len(fields):
                raise ValueError(line[:200])
            yield line, dict(zip(fields, map(str.strip, values), strict=True))


def _ending(text: str) -> tuple[int | None, int]:
    """The exit code and the signal. Older squeues print wait()'s status, or one of Slurm's own error numbers."""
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
