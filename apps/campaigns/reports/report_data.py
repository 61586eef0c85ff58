"""The data of a campaign's page and report. Every figure comes from an observation that matched its hash."""

import contextlib
import difflib
import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from django.utils.functional import cached_property

from apps.campaigns.models import title
from apps.campaigns.rules.plan import Plan
from apps.campaigns.rules.profiling import Samples
from apps.campaigns.rules.records import Assessment, Kind, Verdict
from apps.campaigns.schemas import AttemptRecord, Context, Observation, Summary
from apps.errors import Conflict
from apps.ledger import evidence
from apps.projects.storage import snapshot
from apps.projects.storage.snapshot_rules import LINK

# Gives the bytes with a hash, which lie at a path in the campaign's directory. Raises Conflict if they are damaged.
Reader = Callable[[str, str], bytes]

DIFF_FILES, DIFF_LINES, DIFF_FILE_BYTES = 20, 600, 200_000


def from_store(sha256: str, path: str) -> bytes:
    return evidence.read(sha256)


def from_folder(directory: Path) -> Reader:
    def read(sha256: str, path: str) -> bytes:
        file = (directory / path).resolve()
        content = file.read_bytes() if file.is_relative_to(directory) and file.is_file() else None
        if content is None or hashlib.sha256(content).hexdigest() != sha256:
            raise Conflict("evidence_damaged", f"{path} is missing, or no longer matches its hash.")
        return content

    return read


@dataclass
class AttemptData:
    """One settled attempt."""

    record: AttemptRecord
    observation: Observation | None = None
    damage: str = ""

    @property
    def title(self) -> str:
        return title(self.record.kind, self.record.number, self.record.tries)

    @property
    def assessment(self) -> Assessment | None:
        return self.observation.judgement.assessment if self.observation else None

    @property
    def parent(self) -> int:
        """The round that it began from, or 0. In a folder of release 0.1.0, that is the best of its time."""
        if self.record.parent is not None:
            return self.record.parent
        return self.observation.facts.rival.round if self.observation and self.observation.facts.rival else 0

    @property
    def tokens(self) -> int | None:
        usage = self.observation.usage if self.observation else None
        return usage.input_tokens + usage.output_tokens if usage else None

    @property
    def promoted(self) -> bool:
        selection = self.observation.judgement.selection if self.observation else None
        return bool(selection and selection.promoted)


@dataclass
class ReportData:
    summary: Summary
    plan: Plan
    read: Reader

    @cached_property
    def attempts(self) -> list[AttemptData]:
        return [self.attempt_of(record) for record in self.summary.attempts if record.folder]

    @cached_property
    def rounds(self) -> list[AttemptData]:
        return [attempt for attempt in self.attempts if attempt.record.kind is Kind.ROUND]

    @cached_property
    def final(self) -> AttemptData | None:
        finals = [attempt for attempt in self.attempts if attempt.record.kind in (Kind.FINAL, Kind.RUN)]
        return finals[-1] if finals and self.summary.complete else None

    @cached_property
    def best(self) -> AttemptData | None:
        best = self.round(self.summary.status.best.round or 0)
        return best if best and best.observation else None

    def round(self, number: int) -> AttemptData | None:
        """The last try at a round, or None for 0, which stands for the baseline."""
        tries = (one for one in reversed(self.summary.attempts) if (one.kind, one.number) == (Kind.ROUND, number))
        return next((self.attempt_of(record) for record in tries if record.folder), None)

    @property
    def is_one_off(self) -> bool:
        return any(record.kind is Kind.RUN for record in self.summary.attempts)

    @property
    def leading(self) -> AttemptData | None:
        return self.final or self.best

    @cached_property
    def last_sampled(self) -> AttemptData | None:
        sampled = (one for one in reversed(self.attempts) if one.observation and one.observation.judgement.pairs)
        return next(sampled, None)

    @property
    def judged_rounds(self) -> list[AttemptData]:
        """Those with a PASS or a FAIL, by number."""
        judged = [one for one in self.rounds if one.assessment and one.assessment.verdict is not Verdict.INCONCLUSIVE]
        return sorted(judged, key=lambda one: one.record.number)

    @property
    def last_profile(self) -> AttemptData | None:
        return next((one for one in reversed(self.attempts) if one.observation and one.record.profile), None)

    @property
    def round_tokens(self) -> int | None:
        known = [attempt.tokens for attempt in self.rounds if attempt.tokens is not None]
        return sum(known) if known else None

    @property
    def lacks_some_tokens(self) -> bool:
        """Whether a round's usage is unknown, which makes `round_tokens` a lower bound."""
        return any(attempt.tokens is None for attempt in self.rounds)

    @property
    def conversation_tokens(self) -> int | None:
        return self.final.tokens if self.final else None

    def attempt_of(self, record: AttemptRecord) -> AttemptData:
        if not (record.assessment and record.assessment.evidence):
            return AttemptData(record, damage="No score is shown, because frozen files were changed.")
        try:
            content = self.read(record.assessment.evidence.sha256, f"{record.folder}/observation.json")
        except Conflict as refusal:
            return AttemptData(record, damage=refusal.message)
        return AttemptData(record, Observation.model_validate_json(content))

    def not_verified(self) -> list[str]:
        plan, leading = self.plan, self.leading.assessment if self.leading else None
        observations = [attempt.observation for attempt in self.attempts if attempt.observation]
        checks = [o.judgement.assessment.verdict for o in observations if o.facts.kind is Kind.CHECK]
        gaps = {
            "There is no final, so nothing is claimed. The best of several rounds flatters itself.": not self.final,
            "Anything outside the stated scope, other workloads, and other machines.": plan.scope,
            "What the quality check covers (no scope was stated), other workloads and machines.": not plan.scope,
            "Significance: a fixed number of pairs was compared by medians.": plan.repetitions,
            "The metric is what the protocol's script reported. We did not time it ourselves.": (
                plan.metric.key and not (leading and leading.vouched_by in ("our_clock", "isolated_judge"))
            ),
            "That the candidate kept off the network: the plan opens it.": plan.network,
            "That the quality check is isolated from the candidate: its script is not known to be.": (
                plan.quality_command and not plan.isolated_judge
            ),
            "Quality: no validation command was given.": not plan.quality_command,
            "That the timed runs computed the right thing: their outputs were not compared.": not (
                plan.outputs or (plan.origin and plan.isolated_judge)
            ),
            "Cases that the agent could not see: there was no holdout.": not plan.holdout and not self.is_one_off,
            "That the scripts run the candidate at all: no check has passed.": (
                Verdict.PASS not in checks[-1:] and not self.is_one_off and not (plan.origin and plan.isolated_judge)
            ),
            "That the candidate kept to its own files: steps ran without a sandbox.": any(
                not observation.facts.sandboxed for observation in observations
            ),
            "Token counts are as the caller, or its agent program, reported them.": any(
                observation.usage for observation in observations
            ),
        }
        return [text for text, applies in gaps.items() if applies]

    def diff(self, attempt: AttemptData) -> list[str]:
        """The lines of a diff: a round against its parent, or the final against the baseline."""
        if attempt.observation is None or attempt.record.kind.is_aside:
            return []
        return self.diff_between(self.round(attempt.parent) if attempt.record.kind is Kind.ROUND else None, attempt)

    def diff_between(self, earlier: AttemptData | None, attempt: AttemptData | None) -> list[str]:
        if damage := next((side.damage for side in (earlier, attempt) if side and side.damage), ""):
            return [f"=== {damage}"]
        try:
            baseline = snapshot.parse(self.read(self.plan.baseline_sha256, "frozen/baseline.json"))
            lines: list[str] = []
            old, new = baseline | _changes(earlier), baseline | _changes(attempt)
            paths = sorted(path for path in old.keys() | new.keys() if old.get(path) != new.get(path))
            for path in paths[:DIFF_FILES]:
                before, after = (self._text(side, baseline, path) for side in (earlier, attempt))
                if before is None or after is None or before == after:
                    lines.append(f"=== {path}: changed in its permissions, or a link, too large or not text")
                else:
                    lines += difflib.unified_diff(before, after, f"a/{path}", f"b/{path}", lineterm="")
        except Conflict as refusal:
            return [f"=== {refusal.message}"]
        more = len(lines) > DIFF_LINES or len(paths) > DIFF_FILES
        shown = [line[:500] for line in lines[:DIFF_LINES]]
        return [*shown, f"=== cut short; {len(paths)} files changed"] if more else shown

    def samples(self, attempt: AttemptData) -> Samples | None:
        """The stacks of a profile."""
        if not (attempt.observation and attempt.observation.judgement.profile):
            return None
        folder = attempt.record.folder
        with contextlib.suppress(Conflict):  # its table is still shown, from the observation
            blocks = json.loads(self.read(attempt.observation.execution_sha256, f"{folder}/execution.json"))["blocks"]
            step = blocks[-1]["steps"][-1]
            return Samples.model_validate_json(self.read(step["result"], f"{folder}/steps/{step['name']}.json"))
        return None

    def knowledge(self, attempt: AttemptData) -> list[Context | str]:
        """The passages that were delivered for a round. A string is the error for a context that is damaged."""
        contexts: list[Context | str] = []
        for sha256 in attempt.observation.facts.knowledge if attempt.observation else []:
            try:
                content = self.read(sha256, f"{attempt.record.folder}/knowledge/{sha256}.json")
                contexts.append(Context.model_validate_json(content))
            except Conflict as refusal:
                contexts.append(refusal.message)
        return contexts

    def _text(self, side: AttemptData | None, baseline: snapshot.Manifest, path: str) -> list[str] | None:
        entry = _changes(side).get(path, baseline.get(path))
        if entry is None:
            return []
        if entry.size > DIFF_FILE_BYTES or entry.mode == LINK:
            return None
        where = f"{side.record.folder}/candidate" if side and path in _changes(side) else "frozen/baseline"
        content = self.read(entry.sha256, f"{where}/{path}")
        return None if b"\0" in content else content.decode(errors="replace").splitlines()


def _changes(attempt: AttemptData | None) -> snapshot.Changes:
    return attempt.observation.changes if attempt and attempt.observation else {}
