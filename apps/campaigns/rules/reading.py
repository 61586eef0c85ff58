"""Read an attempt's saved steps: the samples, the time left, and the first thing that went wrong."""

import statistics
from dataclasses import dataclass
from enum import Enum, auto

from apps.campaigns.rules import orders
from apps.campaigns.rules.measuring import samples, workloads
from apps.campaigns.rules.plan import Plan
from apps.campaigns.rules.records import Facts, Order, Pair, Phase, SavedBlock, SavedStep, Side
from apps.runners.daemon.execution import results
from apps.runners.daemon.processes import endings
from apps.runners.daemon.wire import Expectation, Usage
from apps.schemas import storable

HANG_FACTOR = 2  # a measurement that ran this many times longer than any like it was stuck, and not just last in line
TIME_MARGIN = 1.2


class Blame(Enum):
    REJECTION = auto()  # the protocol worked, and said no
    CRASH = auto()
    PROTOCOL = auto()  # a result that cannot be used
    MACHINERY = auto()


@dataclass(frozen=True)
class Fault:
    blame: Blame
    reason: str
    message: str
    order: Order | None = None
    log_tail: str = ""


class Reading:
    """An attempt's progress, parsed from its saved blocks. All of the rules take one as their input."""

    def __init__(self, plan: Plan, facts: Facts, blocks: list[SavedBlock]) -> None:
        self.plan, self.facts, self.blocks = plan, facts, blocks
        self.orders = [order for block in blocks for order in block.orders]
        self.passed: dict[Order, SavedStep] = {}
        self.faults: list[Fault] = []
        self.cut_short: Order | None = None  # where the evaluation's time ran out
        self.guarded_by_quality: dict[Side, dict[str, float]] = {}
        self._halves: dict[tuple[Phase, int, bool], dict[Side, samples.Sample]] = {}
        self._pairs: dict[Phase, list[Pair]] = {Phase.PAIR: list(facts.kept_pairs)}
        self._workloads: list[str] = []  # the baseline's
        for block in blocks:
            self._read(block)

    @property
    def seconds_left(self) -> float:
        used = [b.ending["seconds"] if b.ending else sum(step.seconds for step in b.steps) for b in self.blocks]
        left, rival = self.facts.time_limit - sum(used), self.facts.rival
        duel = next((index for index, block in enumerate(self.blocks) if block.orders[0].side is Side.BEST), None)
        if rival and rival.seconds is not None and duel is not None:
            left = min(left, rival.seconds - sum(used[duel:]))
        return 0 if self.cut_short else left

    @property
    def has_ordered_pairs(self) -> bool:
        return self.ordered(Phase.PAIR, Side.CANDIDATE)

    @property
    def replays_ordered(self) -> int:
        return sum(order.phase is Phase.REPLAY for order in self.orders) // 2

    @property
    def is_mostly_concurrent(self) -> bool:
        """Whether to show the concurrent pairs or the serial ones, while nothing has been decided."""
        shared = self.pairs(Phase.PAIR, concurrent=True)
        handed_over = len(self.pairs(Phase.PAIR)) > (self.plan.looks[0] if self.facts.kind.is_claim else 0)
        return bool(shared) and self.plan.metric.can_share_a_core and not handed_over

    @property
    def head_to_head(self) -> list[Pair]:
        return list(self._pairs.get(Phase.HEAD_TO_HEAD, []))

    @property
    def free_memory(self) -> int:
        """The machine's free memory when the attempt began, in bytes."""
        return next((block.ending.get("free_memory", 0) for block in self.blocks if block.ending), 0)

    def solo_usage(self, side: Side) -> list[Usage]:
        warmups = [step for order, step in self.passed.items() if (order.phase, order.side) == (Phase.WARMUP, side)]
        return [step.usage for step in warmups if step.usage]

    def ordered(self, phase: Phase, side: Side) -> bool:
        return any((order.phase, order.side) == (phase, side) for order in self.orders)

    def durations(self, like: Phase, side: Side | None = None) -> list[float]:
        """The seconds of each step that passed, and ran the same command as the phase `like`."""
        return [
            step.seconds
            for order, step in self.passed.items()
            if (order.phase is like or (like.measures and order.phase.measures)) and side in (None, order.side)
        ]

    def pairs(self, phase: Phase, *, concurrent: bool = False) -> list[Pair]:
        """A phase's pairs of which both halves have run."""
        return [pair for pair in self._pairs.get(phase, []) if pair.concurrent == concurrent]

    def seconds_per_pair(self) -> float | None:
        """A pair's time with our overhead, from whole blocks of pairs. Until there is one, from the warm-ups."""
        phases = (Phase.PAIR, Phase.HEAD_TO_HEAD)
        timed = [b for b in self.blocks if b.ending and b.steps and b.orders[0].phase in phases]
        if timed:
            return 2 * sum(b.ending["seconds"] for b in timed if b.ending) / sum(len(b.steps) for b in timed)
        warmups = self.durations(Phase.WARMUP)
        return 2 * statistics.fmean(warmups) if warmups else None

    def pairs_that_fit(self) -> int | None:
        seconds = self.seconds_per_pair()
        return max(0, int(self.seconds_left / (TIME_MARGIN * seconds))) if seconds else None

    def _read(self, block: SavedBlock) -> None:
        reason = block.ending["reason"] if block.ending else None
        for step in block.steps:
            if step.exit_code is None and not step.changed_by:
                like = self.durations(step.order.phase)
                usual = max(like, default=0) * (HANG_FACTOR if step.order.phase.measures else 1)
                usual *= 2 if step.order.concurrent else 1
                if reason == "timed_out" and step.seconds > usual:
                    limit = f"{self.facts.time_limit:g} s"
                    text = f"was ended after {step.seconds:.1f} s, when the evaluation's {limit} were up"
                    self.faults.append(_step_fault(Blame.CRASH, "timeout", step, text))
                    self.cut_short = step.order
                    return
                break
            if fault := self._take(step):
                self.faults.append(fault)
                return
        unfinished = next((order for order in block.orders if order not in self.passed), None)
        if unfinished is None:
            return
        if reason == "timed_out":
            self.cut_short = unfinished
        elif reason == "cancelled":
            self.faults.append(Fault(Blame.MACHINERY, "cancelled", f"It was cancelled at step {unfinished.name}."))
        elif block.ending:
            message = f"The Runner failed at step {unfinished.name}: {block.ending['message'] or reason}."
            self.faults.append(Fault(Blame.MACHINERY, "runner_error", message))
        else:
            message = (
                f"The process that ran step {unfinished.name} is gone, and left no exit record. Clean-up is unknown: "
                "check that nothing of the protocol's commands still runs on the Runner, and that its devices are free."
            )
            self.faults.append(Fault(Blame.MACHINERY, "execution_lost", message))

    def _take(self, step: SavedStep) -> Fault | None:
        expect = orders.expectation(self.plan, self.facts, step.order.phase)
        if step.changed_by:
            message = f"Step {step.changed_by.name} changed the {', the '.join(step.changed)}."
            if step.changed_by.phase is Phase.BUILD:
                message += (
                    " A build may not rewrite a fixed file. If it has to, take that file out of --fixed with a !."
                )
            return Fault(Blame.REJECTION, "source_modified", message, step.changed_by)
        if expect:
            if step.exit_code and _said_no_by_its_exit(step, expect):
                said = "said no" if self.plan.has_protocol else "ran the tests, which failed"
                return _step_fault(Blame.REJECTION, "quality_rejected", step, f"{said}, with code {step.exit_code}")
            if step.exit_code:
                ended = endings.how_killed(step.exit_code, step.usage) or f"exited with code {step.exit_code}"
                return _step_fault(Blame.CRASH, "nonzero_exit", step, ended)
            several = step.order.phase.measures and self.plan.metric.format
            if step.result_problem and (several or expect["kind"] != "nothing"):
                return _step_fault(Blame.PROTOCOL, "result_unreadable", step, f"failed: {step.result_problem}")
            try:
                value = results.value_of(step.result, expect)
                if step.order.phase.measures and (fault := self._pair_up(samples.read(self.plan, step, value))):
                    return fault
            except results.Rejected as rejection:
                return _step_fault(Blame.REJECTION, rejection.reason, step, f"said no: {rejection}")
            except results.Unusable as problem:
                return _step_fault(Blame.PROTOCOL, problem.reason, step, f"failed: {problem}")
            if step.order.phase is Phase.QUALITY:
                self.guarded_by_quality[step.order.side] = samples.guarded_values(self.plan, step)
        self.passed[step.order] = step
        return None

    def _pair_up(self, sample: samples.Sample) -> Fault | None:
        """Join a sample with the other half of its pair, if that has run."""
        order = sample.step.order
        if order.side is Side.BASELINE and sample.workloads and not self._workloads:
            self._workloads = list(sample.workloads.values)
        halves = self._halves.setdefault((order.phase, order.number, order.concurrent), {})
        halves[order.side] = sample
        rival = Side.BEST if order.phase is Phase.HEAD_TO_HEAD else Side.BASELINE
        if not halves.keys() >= {rival, Side.CANDIDATE}:
            return None
        other, candidate = halves.pop(rival), halves.pop(Side.CANDIDATE)
        if other.workloads and (lacking := [name for name in self._workloads if name not in other.workloads.values]):
            return _step_fault(Blame.PROTOCOL, "metric_invalid", other.step, f"lacks the workload {lacking[0]}")
        first = rival if order.side is Side.CANDIDATE else Side.CANDIDATE
        try:
            pair = samples.pair(self.plan, other, candidate, first, self._workloads)
        except results.Rejected as rejection:
            return Fault(Blame.REJECTION, rejection.reason, str(rejection), candidate.step.order)
        if rival is Side.BASELINE and (fault := self._lacks_a_guarded_value(other, candidate)):
            return fault
        self._pairs.setdefault(order.phase, []).append(pair)
        return None

    def _lacks_a_guarded_value(self, baseline: samples.Sample, candidate: samples.Sample) -> Fault | None:
        """A guard's key is looked for among the workloads, then in the timed result, then in the quality result."""
        checked = self.guarded_by_quality
        for key in (guard.key for guard in self.plan.guards if not guard.is_built_in):
            if key == self.plan.metric.name or any(workloads.fits(key, name) for name in self._workloads):
                continue
            if key not in baseline.guarded and key not in checked.get(Side.BASELINE, ()):
                text = f"has no number at {key!r}, which a guard names, and nor has the quality result"
                return _step_fault(Blame.PROTOCOL, "metric_invalid", baseline.step, text)
            if key not in (candidate.guarded if key in baseline.guarded else checked.get(Side.CANDIDATE, ())):
                return _step_fault(Blame.REJECTION, "guard_broken", candidate.step, f"has no number at {key!r}")
        return None


def _said_no_by_its_exit(step: SavedStep, expect: Expectation) -> bool:
    """Whether a quality command with no result file rejected by exit code. 126 and up mean not started, or killed."""
    return step.order.phase is Phase.QUALITY and expect["kind"] == "nothing" and 0 < (step.exit_code or 0) < 126


def _step_fault(blame: Blame, reason: str, step: SavedStep, text: str) -> Fault:
    return Fault(blame, reason, f"Step {step.order.name} {storable(text).rstrip('.')}.", step.order, step.log_tail)
