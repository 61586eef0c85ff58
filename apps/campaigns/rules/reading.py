"""Read an attempt's saved steps: the samples, the time left, and the first thing that went wrong."""

import statistics
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from apps.campaigns.rules import orders, outputs
from apps.campaigns.rules.plan import Plan
from apps.campaigns.rules.records import Facts, Order, Pair, Phase, SavedBlock, SavedStep, Side
from apps.documents import storable
from apps.runners.daemon import results
from apps.runners.daemon.wire import Expectation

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
    def __init__(self, plan: Plan, facts: Facts, blocks: list[SavedBlock]) -> None:
        self.plan, self.facts, self.blocks = plan, facts, blocks
        self.passed: dict[Order, SavedStep] = {}
        self.faults: list[Fault] = []
        self.cut_short: Order | None = None  # where the evaluation's time ran out
        self._samples: dict[Order, float] = {}
        self._outputs: dict[tuple[Phase, int], dict[Side, Any]] = {}
        for block in blocks:
            self._read(block)

    @property
    def seconds_left(self) -> float:
        used = sum(b.ending["seconds"] if b.ending else sum(step.seconds for step in b.steps) for b in self.blocks)
        return 0 if self.cut_short else self.facts.time_limit - used

    def ordered(self, phase: Phase, side: Side) -> bool:
        return any((order.phase, order.side) == (phase, side) for block in self.blocks for order in block.orders)

    def durations(self, like: Phase, side: Side | None = None) -> list[float]:
        """Of the steps that ran the same command, and passed."""
        return [
            step.seconds
            for order, step in self.passed.items()
            if (order.phase is like or (like.measures and order.phase.measures)) and side in (None, order.side)
        ]

    def pairs(self, phase: Phase) -> list[Pair]:
        """Whole pairs only."""
        found = list(self.facts.kept_pairs) if phase is Phase.PAIR else []
        halves: dict[int, list[Order]] = {}
        for order in self._samples:
            if order.phase is phase:
                halves.setdefault(order.number, []).append(order)
        for number, both in halves.items():
            if len(both) == 2:
                other, candidate = sorted(both, key=lambda order: order.side is Side.CANDIDATE)
                samples = {
                    "baseline": self._samples[other],
                    "candidate": self._samples[candidate],
                    "baseline_seconds": self.passed[other].seconds,
                    "candidate_seconds": self.passed[candidate].seconds,
                }
                found.append(Pair(number=number, seed=other.seed, first=both[0].side, **samples))
        return found

    def seconds_per_pair(self) -> float | None:
        """From whole blocks of pairs, so that our own overhead counts; until there is one, from the warm-ups."""
        timed = [
            b for b in self.blocks if b.ending and b.steps and b.orders[0].phase in (Phase.PAIR, Phase.HEAD_TO_HEAD)
        ]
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
        expect = orders.expectation(self.plan, step.order.phase)
        if step.changed_by:
            message = f"Step {step.changed_by.name} changed the {', the '.join(step.changed)}."
            if step.changed_by.phase is Phase.BUILD:
                message += " What a build makes must not be among the declared files: remove it, or declare less."
            return Fault(Blame.REJECTION, "source_modified", message, step.changed_by)
        if expect:
            if step.exit_code and _said_no_by_its_exit(step, expect):
                return _step_fault(Blame.REJECTION, "quality_rejected", step, f"said no, with code {step.exit_code}")
            if step.exit_code:
                ended = f"exited with code {step.exit_code}" if step.exit_code > 0 else f"got signal {-step.exit_code}"
                return _step_fault(Blame.CRASH, "nonzero_exit", step, ended)
            if step.result_problem and expect["kind"] != "nothing":
                return _step_fault(Blame.PROTOCOL, "result_unreadable", step, f"failed: {step.result_problem}")
            try:
                value = results.value_of(step.result, expect)
                if step.order.phase.measures and (fault := self._compare_outputs(step)):
                    return fault
            except results.Rejected as rejection:
                return _step_fault(Blame.REJECTION, rejection.reason, step, f"said no: {rejection}")
            except results.Unusable as problem:
                return _step_fault(Blame.PROTOCOL, problem.reason, step, f"failed: {problem}")
            if step.order.phase.measures:
                self._samples[step.order] = step.seconds if value is None else value
        self.passed[step.order] = step
        return None

    def _compare_outputs(self, step: SavedStep) -> Fault | None:
        """With those of the other half of its pair, if that has run."""
        if (wanted := self.plan.outputs) is None:
            return None
        order = step.order
        halves = self._outputs.setdefault((order.phase, order.number), {})
        halves[order.side] = results.output_of(step.result, wanted.key)
        other, room = (Side.BEST, 2) if order.phase is Phase.HEAD_TO_HEAD else (Side.BASELINE, 1)
        if not halves.keys() >= {other, Side.CANDIDATE}:
            return None
        # Head to head, each side may lie a whole tolerance from the baseline.
        both = halves.pop(other), halves.pop(Side.CANDIDATE)
        if difference := outputs.difference(*both, wanted.key, room * wanted.rtol, room * wanted.atol):
            ours = replace(order, side=Side.CANDIDATE)
            message = f"The timed step {ours.name} did not compute what the {other} did: {storable(difference)}."
            return Fault(Blame.REJECTION, "outputs_differ", message, ours)
        return None


def _said_no_by_its_exit(step: SavedStep, expect: Expectation) -> bool:
    """A validation command that writes no result. From 126 up, it could not be started or was killed."""
    return step.order.phase is Phase.QUALITY and expect["kind"] == "nothing" and 0 < (step.exit_code or 0) < 126


def _step_fault(blame: Blame, reason: str, step: SavedStep, text: str) -> Fault:
    return Fault(blame, reason, f"Step {step.order.name} {storable(text).rstrip('.')}.", step.order, step.log_tail)
