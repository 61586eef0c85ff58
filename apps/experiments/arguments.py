"""What callers send about experiments."""

import json
import math
from pathlib import PurePosixPath
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from apps.agents.arguments import Minutes, Prose, ShortPath
from apps.experiments.rules.points import MAX_STEP
from apps.ids import new_id
from apps.runners.arguments import Memory
from apps.schemas import Arguments, Inputs, Line, Text, Variables, without_nul

MAX_IN_BATCH = 100
MAX_ARGS = 5000  # bwrap takes 9,000 arguments, its own included
ARGS_BYTES = 256 * 1024
PARAMS_BYTES = 2000
ENV_BYTES = 32_000


def _at_most(limit: int) -> AfterValidator:
    def check(value: Any) -> Any:
        if len(json.dumps(value, ensure_ascii=False).encode()) > limit:
            raise ValueError(f"may hold at most {limit:,} bytes")
        return value

    return AfterValidator(check)


def _few_enough(args: list[str]) -> list[str]:
    if len(args) > MAX_ARGS:
        advice = "List them in a file, or let `sh -c` expand the pattern"
        raise ValueError(f"a command may have {MAX_ARGS:,} words, and this has {len(args):,}. {advice}")
    return args


def _plain(value: Any) -> Any:
    if isinstance(value, list | dict) or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError("send a finite number, text, true, false or null")
    return without_nul(value) if isinstance(value, str) else value


def _not_ours(env: dict[str, str]) -> dict[str, str]:
    for name in env:
        if name.startswith("SCIENCEDISCOVERY_") or name == "CUDA_VISIBLE_DEVICES":
            raise ValueError(f"{name} is set for the job, and cannot be given")
    return env


def output_pattern(pattern: str) -> str:
    path = PurePosixPath(pattern)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError(f"{pattern!r} must be a path or a pattern below the job's directory, such as out/*.pt")
    return str(path)


Env = Annotated[Variables, AfterValidator(_not_ours), _at_most(ENV_BYTES)]
Outputs = Annotated[list[Annotated[Line, AfterValidator(output_pattern)]], Field(max_length=20)]
Word = Annotated[str, StringConstraints(max_length=100_000), AfterValidator(without_nul)]
Args = Annotated[list[Word], Field(min_length=1), AfterValidator(_few_enough), _at_most(ARGS_BYTES)]
Params = Annotated[dict[Line, Annotated[Any, AfterValidator(_plain)]], _at_most(PARAMS_BYTES)]
Step = Annotated[int, Field(ge=-MAX_STEP, le=MAX_STEP)]
Amount = Annotated[float, Field(ge=0, le=10**6)]


class OnPlatform(Arguments):
    platform: Line | None = Field(None, description="By default, the Project's.")


class Options(OnPlatform):
    request_id: Line = Field(description="Your name for this request. Sent again, it starts nothing new.")
    completion_file: ShortPath | None = Field(
        None, description='Where it will write {"run_id": <request_id>, "exit_code": 0, "metrics": {...}}.'
    )
    required_for_task: bool = True
    check_interval_minutes: Minutes | None = None
    group: Line | None = Field(None, description="Experiments of one group are compared in a table and a chart.")
    params: Params = Field({}, description="For its group's table, and for {param:NAME} in args.")


class Wants(Arguments):
    cpus: Amount | None = Field(None, description="On a Runner it queues for them, and runs on no others.")
    gpus: Amount | None = Field(None, description="On a Runner it queues for them, and sees no others.")
    memory: Memory | None = Field(None, description="Such as 4G. It queues for that, and is killed if it uses more.")
    environment: ShortPath | None = Field(None, description="A managed environment's name, or a prefix on the Runner.")


class SubmitArguments(Options, Wants):
    args: Args = Field(
        description='On runner, an argv: ["python3", "train.py"]. On slurm, sbatch\'s. On inspire, its CLI\'s.'
    )
    name: Line | None = None
    env: Env = Field({}, description="Variables, as NAME=VALUE.")
    inputs: Inputs = Field({}, description="NAME=PATH or NAME=artifact:EXPERIMENT/PATH, given as {input:NAME}.")
    outputs: Outputs = Field([], description="Files to keep, such as out/*.pt.")


class RerunArguments(Arguments):
    params: Params = Field({}, description="Those to change.")
    env: Env = Field({}, description="Variables to add or change, as NAME=VALUE.")
    name: Line | None = None
    request_id: Line = Field(default_factory=lambda: new_id("req"), description="Makes it safe to send this again.")


class RegisterArguments(Options):
    kind: Line
    name: Line = Field(description="Its name on the platform; of a Slurm job, its id.")
    workspace: Line


class BatchArguments(Arguments):
    experiments: Annotated[list[dict[str, Any]], Field(min_length=1, max_length=MAX_IN_BATCH)]


class CommandArguments(OnPlatform):
    args: Args
    request_id: Line | None = Field(None, description="Used if the command creates something.")


class GuideArguments(OnPlatform):
    path: ShortPath | None = None
    offset: Annotated[int, Field(ge=0)] = 0


class AbandonArguments(Arguments):
    reason: Annotated[Prose, Field(max_length=1000)]


class CurveArguments(Arguments):
    name: Line | None = Field(None, description="Of one curve. By default, all.")
    max_points: Annotated[int, Field(ge=5, le=10**6)] | None = Field(
        None, description="Thin each curve to at most this many points. Its spikes stay."
    )
    from_step: Step | None = None
    to_step: Step | None = None


class LogArguments(Arguments):
    start: Annotated[int, Field(gt=-(10**12), lt=10**12)] = Field(1, description="A line's number. -50 is the last 50.")
    lines: Annotated[int, Field(ge=1, le=10**6)] | None = Field(None, description="The most to give.")
    grep: Annotated[Text, Field(min_length=1, max_length=1000)] | None = Field(
        None, description="Only the lines that match this regular expression."
    )

    @model_validator(mode="after")
    def _counts_from_one(self) -> Self:
        if not self.start:
            raise ValueError("{start} counts from 1, or back from -1")
        return self


class FromAPerson(Options):
    """With no Task, it goes under a standing one of theirs."""

    request_id: Line = Field(default_factory=lambda: new_id("req"), description="Makes it safe to send this again.")
    required_for_task: bool = Field(True, description="Only under a Task. With none, leave it out: it is then false.")
    task_id: Line | None = Field(None, description="A Task of your own to put it under, in that Task's directory.")
    session: Line | None = Field(None, description="The Session's id. By default, your default Session.")
    directory: ShortPath | None = Field(None, description="By default, the Session's workspace.")
    runner: Line | None = Field(None, description="One of the Session's. By default, local.")

    @model_validator(mode="after")
    def _is_required_by_a_task(self) -> Self:
        if self.required_for_task and "required_for_task" in self.model_fields_set and not self.task_id:
            raise ValueError("{required_for_task} needs {task_id}. Send that too, or leave it out")
        return self


class ByHand(FromAPerson, SubmitArguments):
    pass


class RegisterByHand(FromAPerson, RegisterArguments):
    pass


class RunArguments(Wants):
    """A plain command: it belongs to no Task, and wakes nobody."""

    args: Args = Field(description='An argv: ["nvidia-smi"], or ["sh", "-c", "..."].')
    runner: Line | None = Field(None, description="One of the Session's. By default, your Task's or local.")
    directory: ShortPath | None = Field(None, description="By its path on the server. By default, where you work.")
    request_id: Line | None = Field(None, description="Sent again, it starts nothing new.")
    wait_seconds: Annotated[float, Field(ge=0, description="How long to wait for its end; at most 20.")] = 20


class PolicyArguments(Arguments):
    default_platform: Line = "runner"
    gpu_hours_cap: Annotated[float, Field(ge=0, le=10**9)] | None = None


class SetupArguments(Arguments):
    enabled: bool | None = Field(None, description="When it is off, what it runs already is still watched.")
    restricted: bool | None = Field(None, description="Only staff and the allowed users may use it.")
    allowed_users: Annotated[list[Line], Field(max_length=1000)] | None = None
    settings: dict[Line, Any] = Field({}, description="The platform's own. One that is null has its default again.")


class CheckArguments(Arguments):
    runner: Line | None = Field(None, description="For a platform that is reached through one. By default, local.")


class UsageArguments(Arguments, extra="ignore"):
    days: Annotated[int, Field(ge=1, le=3660)] | None = Field(None, description="Today is the last. By default, all.")
