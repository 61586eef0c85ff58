from typing import Any, Literal

from apps.campaigns.decision import Direction, Scale, looks
from apps.documents import Document

FORMAT_VERSION = 1  # of the campaign folder
RULES_VERSION = (
    1  # a change to how attempts are run or judged needs a new number, and keeps the old rules for old plans
)

_CIRCUMSTANCES = {"repo", "knowledge", "condition", "agent", "model", "visible_paths", "granted_paths", "warnings"}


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


class Outputs(Document):
    """What the timed runs of one pair must agree on."""

    key: str
    rtol: float
    atol: float


class Holdout(Document):
    sha256: str  # of a manifest that only the evidence store has
    source: str  # the folder that it was taken from, which sandboxes hide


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


class Plan(Document):
    """All that was frozen at the start."""

    rules_version: int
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
    outputs: Outputs | None = None
    holdout: Holdout | None = None
    service: Service | None = None
    allow_setup_cost: bool = False
    isolated_judge: bool = False  # the quality script is one of ours, known never to import the candidate
    in_place: InPlace | None = None
    origin: Origin | None = None
    agent: str = ""
    model: str = ""

    @property
    def terms(self) -> dict[str, Any]:
        """What two campaigns must share to be compared: all but who worked, with what help, and where files lay."""
        terms = self.model_dump(mode="json", exclude=_CIRCUMSTANCES)
        terms["inputs"] = {name: given.sha256 for name, given in self.inputs.items()}
        terms["holdout"] = self.holdout and self.holdout.sha256
        terms["env"].pop("PATH", None)
        return terms

    @property
    def most_pairs(self) -> int:
        return self.repetitions or self.max_pairs

    @property
    def looks(self) -> tuple[int, ...]:
        """The numbers of pairs at which there can be a decision."""
        return (self.repetitions,) if self.repetitions else looks(self.max_pairs)
