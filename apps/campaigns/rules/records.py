"""What judging reads, and what it gives."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from apps.documents import Document
from apps.runners.daemon.wire import Ending

LOG_FOLLOWS = "\nEnd of its log:\n"


class Kind(StrEnum):
    ROUND = "round"
    FINAL = "final"
    CHECK = "check"
    RUN = "run"  # a single comparison, which is no part of a search


class Verdict(StrEnum):
    PASS = "PASS"
    FAIL = "FAIL"
    INCONCLUSIVE = "INCONCLUSIVE"


class Side(StrEnum):
    BASELINE = "baseline"
    CANDIDATE = "candidate"
    BEST = "best"
    BROKEN = "broken"


class Phase(StrEnum):
    BUILD = "build"
    COMPILE = "compile"
    QUALITY = "quality"
    WARMUP = "warmup"
    PAIR = "pair"
    HEAD_TO_HEAD = "head-to-head"

    @property
    def measures(self) -> bool:
        return self in (Phase.WARMUP, Phase.PAIR, Phase.HEAD_TO_HEAD)


@dataclass(frozen=True)
class Order:
    """One step to run."""

    phase: Phase
    side: Side
    number: int = 0
    seed: int = 0

    @property
    def name(self) -> str:
        return f"{self.phase}-{self.number}-{self.side}" if self.number else f"{self.phase}-{self.side}"


@dataclass(frozen=True)
class SavedStep:
    order: Order
    exit_code: int | None  # None when the Runner ended it
    seconds: float
    result: bytes | None = None
    result_problem: str = ""
    changed: tuple[str, ...] = ()
    changed_by: Order | None = None
    log_tail: str = ""


@dataclass(frozen=True)
class SavedBlock:
    orders: list[Order]
    steps: list[SavedStep]
    ending: Ending | None  # None when it left no exit record


class Pair(Document):
    number: int
    seed: int
    first: Side
    baseline: float  # in a head to head, the best's sample
    candidate: float
    baseline_seconds: float | None = None  # of the whole process, by the Runner's clock
    candidate_seconds: float | None = None


class Rival(Document):
    """The best candidate at the time of a round."""

    attempt_id: str
    round: int
    sha256: str
    interval: tuple[float, float] | None


class Facts(Document):
    """What is fixed about an attempt before it runs."""

    kind: Kind
    seed: str
    time_limit: float
    candidate_sha256: str
    sandboxed: bool
    rival: Rival | None = None
    kept_pairs: list[Pair] = []  # from earlier tries of the final
    knowledge: list[str] = []  # the hashes of the contexts that were delivered for this round
    agent: str = ""  # who made the candidate, where that is known
    model: str = ""
    warnings: list[str] = []


class Selection(Document):
    outcome: Literal[
        "not_passed",
        "first_pass",
        "clearly_better",
        "clearly_worse",
        "same_as_best",
        "won_head_to_head",
        "best_not_beaten",
        "out_of_time",
    ]
    promoted: bool
    message: str
    pairs: int = 0


class Check(Document):
    """Figures in per cent are null on the difference scale, and the other way round."""

    quality_runs_candidate: bool | None
    measure_runs_candidate: bool | None
    noise_pct: float | None = None
    noise: float | None = None
    smallest_detectable_gain_pct: float | None = None
    smallest_detectable_gain: float | None = None
    timeout_needed_seconds: float | None = None


class EvidenceLink(Document):
    path: str
    sha256: str


class Assessment(Document):
    verdict: Verdict
    reason: str
    message: str
    quality_passed: bool | None = None
    score: float | None = None
    baseline_score: float | None = None
    improvement_pct: float | None = None
    speedup: float | None = None
    interval_pct: tuple[float, float] | None = None
    improvement: float | None = None
    interval: tuple[float, float] | None = None
    pairs: int = 0
    significance: Literal["established", "not_established"] = "not_established"
    warnings: list[str] = []
    tries: int = 1
    evidence: EvidenceLink | None = None

    @property
    def gain(self) -> float | None:
        return self.improvement if self.improvement_pct is None else self.improvement_pct

    @property
    def gain_interval(self) -> tuple[float, float] | None:
        return self.interval_pct or self.interval

    @property
    def headline(self) -> str:
        """The message without the log that may follow it."""
        return self.message.partition(LOG_FOLLOWS)[0]

    @property
    def log_tail(self) -> str:
        return self.message.partition(LOG_FOLLOWS)[2]


class Judgement(Document):
    assessment: Assessment
    selection: Selection | None = None
    check: Check | None = None
    cleanup_unknown: bool = False
    pairs: list[Pair] = []
    head_to_head: list[Pair] = []
    changed_at_end: list[tuple[Side, str]] = []
