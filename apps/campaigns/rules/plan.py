from typing import Literal

from apps.campaigns.decision import Direction, Scale, looks
from apps.documents import Document

FORMAT_VERSION = 1  # of the campaign folder
RULES_VERSION = (
    1  # a change to how attempts are run or judged needs a new number, and keeps the old rules for old plans
)


class Metric(Document):
    key: str | None  # None: wall-clock seconds, timed by the Runner
    unit: str
    direction: Direction
    scale: Scale

    @property
    def name(self) -> str:
        return self.key or "wall_seconds"

    @property
    def gain_unit(self) -> str:
        return "%" if self.scale == "ratio" else f" {self.unit}".rstrip()

    def show_gain(self, gain: float) -> str:
        return f"{gain:+,.1f}%" if self.scale == "ratio" else f"{gain:+.4g}{self.gain_unit}"


class Input(Document):
    path: str
    sha256: str
    signature: str


class Plan(Document):
    """All that was frozen at the start."""

    rules_version: int
    repo: str
    include: list[str]
    baseline_sha256: str
    protocol_sha256: str
    task_sha256: str | None
    measure_command: list[str]
    quality_command: list[str]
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
    runner: str
    gpus: int = 0
    shared: bool = False  # a measurement has only its GPUs to itself
    prefix: str = ""  # the environment's folder on the Runner
    revision_id: str | None = None  # where that environment is a managed one
    python: str
    env: dict[str, str]
    inputs: dict[str, Input]
    visible_paths: list[str]  # what the commands need to read, even where the sandbox would hide it
    granted_paths: list[str] = []  # those of the paths above that needed a grant, which staff may withdraw
    warnings: list[str] = []  # about the commands

    @property
    def most_pairs(self) -> int:
        return self.repetitions or self.max_pairs

    @property
    def looks(self) -> tuple[int, ...]:
        """The numbers of pairs at which there can be a decision."""
        return (self.repetitions,) if self.repetitions else looks(self.max_pairs)
