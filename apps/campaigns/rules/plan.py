import hashlib
import math
from typing import Any, Literal

from apps.campaigns.decision import Direction, Scale, cost, looks
from apps.campaigns.rules import commands
from apps.campaigns.rules.units import Timing, timing_of
from apps.projects.git.records import Checkout
from apps.projects.storage.snapshot_rules import Selection
from apps.schemas import Document

FORMAT_VERSION = 1  # of the campaign folder
# A change to which steps are run, or how they are judged, needs a new number. `verify` keeps the old rules.
RULES_VERSION = 2
BUILT_IN_UNITS = {"wall_seconds": "s", "cpu_seconds": "s", "peak_memory": "bytes"}

NO_FILES = hashlib.sha256(b"{}").hexdigest()  # the hash of an empty snapshot

_NOT_TERMS = {"repo", "knowledge", "condition", "agent", "model", "visible_paths", "granted_paths", "warnings"}
_NOT_TERMS |= {"checkout", "history_sha256", "left_out"}


class Metric(Document):
    key: str | None  # None: wall-clock seconds, timed by the Runner
    unit: str
    direction: Direction
    scale: Scale
    clock: Literal["wall", "cpu"] = "wall"  # that the script reads
    format: Literal["pattern", "pytest-benchmark", "google-benchmark"] | None = None  # of several workloads

    @property
    def name(self) -> str:
        return self.key or "wall_seconds"

    @property
    def timing(self) -> Timing | None:
        """What kind of time or rate the script reports, if it is one."""
        return timing_of(self.key, self.unit, self.direction) if self.key else None

    @property
    def is_harness(self) -> bool:
        return self.format not in (None, "pattern")

    @property
    def can_share_a_core(self) -> bool:
        return self.key is None or self.clock == "cpu"

    def cost(self, value: float) -> float:
        return cost(value, self.direction, self.scale)

    def gain(self, baseline: float, candidate: float) -> float:
        """One pair's gain, on a scale that can be averaged: the logarithm of the ratio, or the difference."""
        change = math.log(candidate / baseline) if self.scale == "ratio" else candidate - baseline
        return change if self.direction == "maximize" else -change

    @property
    def gain_unit(self) -> str:
        return "%" if self.scale == "ratio" else f" {self.unit}".rstrip()

    def show_gain(self, gain: float) -> str:
        return f"{gain:+,.1f}%" if self.scale == "ratio" else f"{gain:+.4g}{self.gain_unit}"


class Guard(Document):
    """How far a metric may move."""

    key: str
    limit: float  # the change, signed
    upper: bool  # whether it limits a rise, or a fall
    percent: bool
    by_default: bool = False  # nobody asked for it, so only a change that is shown counts

    @property
    def is_built_in(self) -> bool:
        return self.key in BUILT_IN_UNITS

    @property
    def shown(self) -> str:
        unit = BUILT_IN_UNITS.get(self.key, "")
        size = f"{abs(self.limit):g}%" if self.percent else show_value(abs(self.limit), unit)
        return ("+" if self.upper else "-") + size


def show_value(value: float, unit: str) -> str:
    if unit == "bytes":
        value, unit = (value / 1e9, "GB") if abs(value) >= 1e9 else (value / 1e6, "MB")
    return f"{value:,.0f} {unit}".rstrip() if 1000 <= abs(value) < 1e15 else f"{value:.4g} {unit}".rstrip()


class Input(Document):
    path: str
    sha256: str
    signature: str


class Outputs(Document):
    """What the timed runs of one pair must agree on."""

    key: str
    rtol: float
    atol: float


class Holdout(Document):
    """Hidden files: the final's cases, or the answers."""

    sha256: str  # of a manifest that only the evidence store has
    source: str  # the folder that it was taken from, which no sandbox shows


class Service(Document):
    command: list[str]
    ready_url: str
    ready_seconds: float


class InPlace(Document):
    """A comparison of two commands, which run in the caller's folder. The measure command is the candidate's."""

    baseline_command: list[str]


class Origin(Document):
    """A ready-made task that the campaign was frozen from."""

    name: str
    version: str


class Placement(Document):
    """The settings that belong to one Runner."""

    runner: str
    prefix: str = ""  # the environment's folder on the Runner
    revision_id: str | None = None  # where that environment is a managed one
    python: str
    env: dict[str, str]
    inputs: dict[str, Input]
    visible_paths: list[str]  # what the sandbox shows for the commands, besides the machine's toolchains


class Plan(Placement):
    """All that was frozen at the start. Its own placement is on the first Runner, which measures the final."""

    rules_version: int  # at the start. Each attempt is judged by the rules of its own time
    repo: str
    include: list[str]
    baseline_sha256: str
    protocol_sha256: str
    task_sha256: str | None
    measure_command: list[str]
    quality_command: list[str] | None  # a campaign always has one; a comparison of two commands may not
    build_command: list[str] | None
    cache_dirs: list[str]
    metric: Metric
    quality_key: str
    scope: str
    gate: float  # per cent on the ratio scale; otherwise in the metric's unit
    warmups: int
    max_pairs: int
    repetitions: int | None
    on_crash: Literal["block", "fail"]
    rounds: int
    round_mode: Literal["up_to", "exact"]
    max_minutes: float
    evaluation_timeout_seconds: float
    final_reserve_seconds: float
    knowledge: bool
    condition: str
    other_runners: list[Placement] = []
    gpus: int = 0
    shared: bool = False  # a measurement has only its GPUs to itself
    granted_paths: list[str] = []  # those of its paths that needed a grant, which staff may withdraw
    warnings: list[str] = []  # about the commands
    outputs: Outputs | None = None
    holdout: Holdout | None = None
    service: Service | None = None
    allow_setup_cost: bool = False
    isolated_judge: bool = False  # the quality script is one of ours, known never to import the candidate
    in_place: InPlace | None = None
    origin: Origin | None = None
    agent: str = ""
    model: str = ""
    pairing: Literal["auto", "concurrent", "serial"] = "auto"
    guards: list[Guard] = []
    network: bool = False
    score_command: list[str] | None = None
    answers: Holdout | None = None
    exclude: list[str] = []
    fixed: list[str] = []  # paths and patterns, for which every side has the baseline's files
    fixed_paths: list[str] = []  # the uppermost of the baseline's paths that those match
    empty_folders: list[str] = []
    left_out: list[str] = []  # some of what the repo held and the baseline does not
    builds_afresh: bool = False  # snapshots leave out compiled files that are not committed
    checkout: Checkout | None = None
    history_sha256: str | None = None  # of the repository that the steps get as their .git

    @property
    def runners(self) -> list[str]:
        return [placement.runner for placement in (self, *self.other_runners)]

    def on(self, runner: str) -> "Plan":
        """The plan as it applies on one of its Runners."""
        other = next((placement for placement in self.other_runners if placement.runner == runner), None)
        return self.model_copy(update=dict(other)) if other else self

    @property
    def selection(self) -> Selection:
        """What a candidate's snapshot takes from a folder."""
        rules = self.checkout.ignore_rules if self.checkout else []
        return Selection(self.include, self.cache_dirs, self.exclude, ignore_rules=rules)

    @property
    def has_protocol(self) -> bool:
        return self.protocol_sha256 != NO_FILES

    @property
    def terms(self) -> dict[str, Any]:
        """What two campaigns must share to be compared: all but who worked, with what help, and where files lay."""
        terms = self.model_dump(mode="json", exclude=_NOT_TERMS)
        terms["inputs"] = {name: given.sha256 for name, given in self.inputs.items()}
        terms["holdout"] = self.holdout and self.holdout.sha256
        terms["answers"] = self.answers and self.answers.sha256
        terms["env"].pop("PATH", None)
        return terms

    @property
    def is_seeded(self) -> bool:
        return "seed" in commands.placeholders(self.measure_command)

    @property
    def judge_reads_the_clock(self) -> bool:
        """Whether the metric is taken outside the candidate's process, as the kit and a service's client do."""
        return bool(self.service or (self.origin and self.isolated_judge))

    @property
    def is_corroborated(self) -> bool:
        """Whether a reported gain is held against our clock. A service's client may well run for a fixed time."""
        return self.metric.timing is not None and not self.service

    @property
    def must_corroborate(self) -> bool:
        """Whether a reported gain counts only as far as our clock confirms it."""
        return self.is_corroborated and not (self.allow_setup_cost or self.metric.is_harness)

    @property
    def most_pairs(self) -> int:
        return self.repetitions or self.max_pairs

    @property
    def looks(self) -> tuple[int, ...]:
        """The numbers of pairs at which there can be a decision."""
        return (self.repetitions,) if self.repetitions else looks(self.max_pairs)
