"""The types that the rules take and return."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal, Self

from apps.campaigns.decision import Decision
from apps.campaigns.rules.plan import show_value
from apps.runners.daemon.wire import Ending, Usage
from apps.schemas import Document

LOG_FOLLOWS = "\nEnd of its log:\n"

Role = Literal["goal", "process", "result", "workload"]
GuardState = Literal["held", "unsure", "broken"]
Voucher = Literal["our_clock", "isolated_judge", "script"]
Profiler = Literal["auto", "py-spy", "perf"]
Both = tuple[float, float]  # the baseline's value, and the candidate's


class Kind(StrEnum):
    ROUND = "round"
    FINAL = "final"
    CHECK = "check"
    PROFILE = "profile"
    RUN = "run"  # a single comparison, which is no part of a search

    @property
    def is_aside(self) -> bool:
        """Whether it only informs: it uses no round, and never blocks its campaign."""
        return self in (Kind.CHECK, Kind.PROFILE)

    @property
    def is_claim(self) -> bool:
        return self in (Kind.FINAL, Kind.RUN)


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
    EXTRA_SEED = "extra-seed"  # looked at only for a rare bad case
    REPLAY = "replay"  # of an earlier pair's seed
    PROFILE = "profile"

    @property
    def measures(self) -> bool:
        return self in (Phase.WARMUP, Phase.PAIR, Phase.HEAD_TO_HEAD, Phase.EXTRA_SEED, Phase.REPLAY)


@dataclass(frozen=True)
class Order:
    """One step to run."""

    phase: Phase
    side: Side
    number: int = 0
    seed: int = 0
    concurrent: bool = False  # at the same time as the other half of its pair

    @classmethod
    def from_label(cls, label: Mapping[str, Any]) -> Self:
        phase, side = Phase(label["phase"]), Side(label["side"])
        return cls(phase, side, label["number"], label["seed"], label.get("concurrent", False))

    @property
    def name(self) -> str:
        parts = ["concurrent" if self.concurrent else "", self.phase, self.number, self.side]
        return "-".join(str(part) for part in parts if part)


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
    usage: Usage | None = None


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
    concurrent: bool = False  # then those two are CPU time, with any waiting added
    usage: dict[str, Both] = {}  # of the two process trees
    guarded: dict[str, Both] = {}
    workloads: dict[str, Both] = {}
    timed_seconds: Both | None = None  # all that a benchmark harness counted
    untimed_seconds: float = 0  # the most that the harness itself can have added on the candidate's side


class Rival(Document):
    """The best candidate at the time when a round that has passed is held against it."""

    attempt_id: str
    round: int
    sha256: str
    interval: tuple[float, float] | None  # None too if it is from another machine, where gains may differ
    seconds: float | None = None  # what the campaign's budget leaves for the two to run head to head


class Facts(Document):
    """What an attempt's rules take as given. All but the rival is fixed before it runs."""

    kind: Kind
    seed: str
    time_limit: float
    candidate_sha256: str
    sandboxed: bool
    rules_version: int = 1
    keep_apart: bool = False  # it has no sandbox, but the sides of a concurrent pair can be kept from each other
    rival: Rival | None = None
    parent: int | None = None  # the round that a round began from, or that a final or a profile is of; 0: the baseline
    profiler: Profiler = "auto"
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
    smallest_confirmable_gain_pct: float | None = None  # of a reported time or rate, by our own clock


class Hotspot(Document):
    """A function or a line, with its share of a profile's samples."""

    function: str
    file: str
    line: int | None = None
    self_pct: float
    total_pct: float | None = None  # of a function, with all that it calls


class Profile(Document):
    profiler: str
    samples: int
    functions: list[Hotspot]
    lines: list[Hotspot]


class Gain(Document):
    """In the time of the whole process, by our own clock."""

    improvement_pct: float
    interval_pct: tuple[float, float] | None
    pairs: int

    @classmethod
    def of(cls, decision: Decision) -> Self | None:
        if decision.estimate is None:
            return None
        return cls(improvement_pct=decision.estimate, interval_pct=decision.interval, pairs=decision.pairs)


class Pairing(Document):
    mode: Literal["concurrent", "serial"]
    reason: str
    solo: Gain | None = None  # of the pairs that a claim also runs alone


class MetricRow(Document):
    """A change is the candidate's value against the baseline's: more is positive, whether or not that is better."""

    key: str
    role: Role
    unit: str
    baseline: float | None = None
    candidate: float | None = None
    change: float | None = None
    change_pct: float | None = None  # null where a value is not positive, or a guard is in the metric's unit
    interval_pct: tuple[float, float] | None = None
    interval: tuple[float, float] | None = None  # where `change_pct` is null
    guard: str | None = None
    guard_state: GuardState | None = None
    guarded_by_default: bool = False

    @property
    def baseline_shown(self) -> str:
        return "" if self.baseline is None else show_value(self.baseline, self.unit)

    @property
    def candidate_shown(self) -> str:
        return "" if self.candidate is None else show_value(self.candidate, self.unit)

    @property
    def values_shown(self) -> str:
        return f"{self.baseline_shown} to {self.candidate_shown}"

    @property
    def change_shown(self) -> str:
        change = self.change if self.change_pct is None else self.change_pct
        return "" if change is None else self._signed(change)

    @property
    def interval_shown(self) -> str:
        return " to ".join(map(self._signed, self.interval_pct or self.interval or ()))

    def _signed(self, change: float) -> str:
        sign = "+" if change >= 0 else ""
        return sign + show_value(change, self.unit) if self.change_pct is None else f"{change:+,.1f}%"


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
    pairing: Pairing | None = None
    vouched_by: Voucher | None = None
    own_clock: Gain | None = None  # beside a metric that the script reports
    reported_improvement: float | None = None  # where that is more than our clock supports; in the unit of the gain
    may_miss_one_in: int | None = None  # a bad case that is rarer than this could have been missed
    metrics: list[MetricRow] = []
    diagnostics: str | None = None  # that the candidate's results gave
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
    profile: Profile | None = None
    cleanup_unknown: bool = False
    pairs: list[Pair] = []
    other_pairs: list[Pair] = []  # of the other pairing, which checked the first
    head_to_head: list[Pair] = []
    changed_at_end: list[tuple[Side, str]] = []
