"""A verdict as a commit message, and as the text of a pull request. Neither names a path of this machine."""

import re
import shlex
import textwrap

from apps.campaigns import status
from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.reports.scrubbing import scrubber
from apps.campaigns.rules.records import Assessment, Verdict

MAX_ROWS = 30


def commit_message(campaign: Campaign, attempt: Attempt, *, proved: bool) -> str:
    text = _Text(campaign, attempt, proved)
    paragraphs = [text.verdict, *text.warnings, *(f"Round {number}: {note}" for number, note in text.changes)]
    trailers = [f"Campaign: {campaign.id}", *([f"Root-digest: {text.digest}"] if proved else [])]
    wrapped = [textwrap.fill(paragraph, 72, break_long_words=False) for paragraph in paragraphs]
    return "\n\n".join([text.title, *wrapped, "\n".join(trailers)]) + "\n"


def markdown(campaign: Campaign, attempt: Attempt | None, *, proved: bool) -> str:
    """Of a round, or of a single comparison."""
    text, plan = _Text(campaign, attempt, proved), campaign.plan
    parts = [f"## {_escaped(text.title)}", _escaped(text.verdict)]
    if rows := text.assessment.metrics[:MAX_ROWS] if text.assessment else []:
        table = [["Metric", "Baseline", "Candidate", "Change", "98% interval"], ["---", *["--:"] * 4]]
        for row in rows:
            shown = [row.baseline_shown, row.candidate_shown, row.change_shown, row.interval_shown]
            table.append([_escaped(cell) for cell in (text.scrub(row.key), *shown)])
        parts.append("\n".join(f"| {' | '.join(cells)} |" for cells in table))
    parts += [f"> {_escaped(warning)}" for warning in text.warnings]
    if text.changes:
        parts += ["### Changes", "\n".join(f"- Round {number}: {_escaped(note)}" for number, note in text.changes)]
    commands = {
        "Baseline command": plan.in_place and plan.in_place.baseline_command,
        "Benchmark": plan.measure_command,
        "Tests": plan.quality_command,
        "Build": plan.build_command,
    }
    facts = {name: _code(text.scrub(shlex.join(argv))) for name, argv in commands.items() if argv}
    facts["Taken from the baseline"] = ", ".join(map(_code, plan.fixed_paths[:MAX_ROWS]))
    if plan.checkout:
        facts["Baseline"] = plan.checkout.commit + (", with uncommitted changes" if plan.checkout.uncommitted else "")
    if text.assessment and text.assessment.pairing:
        facts["Pairs"] = f"{text.assessment.pairs}, {text.assessment.pairing.mode}"
    if not campaign.one_off:
        facts["Rounds tried"] = str(campaign.completed_rounds)
    facts["Scope"] = _escaped(text.scrub(plan.scope))
    if proved or campaign.one_off:
        facts["Evidence"] = f"`{campaign.id}`, with the root digest `{text.digest}`" if text.digest else ""
    parts += ["### How it was measured", "\n".join(f"- {name}: {fact}" for name, fact in facts.items() if fact)]
    return "\n\n".join(parts) + "\n"


class _Text:
    """The plain sentences that both forms share."""

    def __init__(self, campaign: Campaign, attempt: Attempt | None, proved: bool) -> None:
        plan, self.scrub = campaign.plan, scrubber(campaign.plan, campaign.directory)
        final = status.final_of(campaign) if campaign.one_off or attempt == campaign.best else None
        own = status.record_of(campaign, attempt, scores=not campaign.hides_scores).assessment if attempt else None
        self.assessment: Assessment | None = final or own
        self.digest = campaign.latest.observation_id if final and campaign.latest else None
        self.warnings = [self.scrub(warning) for warning in self.assessment.warnings] if self.assessment else []
        self.changes = [(one.number, self.scrub(one.note)) for one in _lineage(campaign, attempt) if one.note]
        name, found = " ".join(self.scrub(campaign.name).split()), self.assessment
        said = f"{found.verdict} ({found.reason}). {self.scrub(found.headline)}" if found else "There is no verdict."
        if campaign.one_off:
            self.title, self.verdict = f"{name}: {found.verdict if found else 'no verdict'}", said
        elif proved and found and found.gain is not None:
            is_faster = found.speedup and found.verdict is Verdict.PASS and (plan.metric.timing or not plan.metric.key)
            by = f"{plan.metric.name} of {name} by {plan.metric.show_gain(found.gain).removeprefix('+')}"
            self.title = f"Make {name} {found.speedup:.3g} times as fast" if is_faster else f"Improve {by}"
            self.verdict = said
        else:
            self.title = f"Unproved: round {attempt.number} of {name}" if attempt else f"No gain in {name}"
            whose = "Its final says" if final else "No final has measured it, so nothing is claimed. Its round says"
            self.verdict = f"{whose}: {said}" if found else said


def _lineage(campaign: Campaign, attempt: Attempt | None) -> list[Attempt]:
    """A round and the rounds that passed among those that it was built on, oldest first."""
    rounds = {one.number: one for one in campaign.rounds().defer("changes", "facts_json", "outcome")}
    found: list[Attempt] = []
    while attempt:
        found += [attempt] if attempt.verdict == Verdict.PASS or not found else []
        attempt = rounds.pop(attempt.parent, None)
    return found[:MAX_ROWS][::-1]


def _escaped(text: str) -> str:
    """Text as one line of Markdown, in which it can make no link, image, table or mention."""
    plain = re.sub(r"([\\`*\[\]<>|#~&!]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))
    return plain.replace("@", "@\u2060")


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    line = " ".join(text.split())
    return f"{fence} {line} {fence}" if "`" in text else f"`{line}`"
