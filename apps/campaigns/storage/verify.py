"""Check a campaign's folder against itself: every hash, and every verdict. It needs no database."""

import contextlib
import hashlib
import json
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import pydantic

from apps.campaigns.rules.plan import FORMAT_VERSION, RULES_VERSION, Plan
from apps.campaigns.rules.records import Kind, Verdict
from apps.campaigns.schemas import AttemptRecord, Observation, Problem, Status, Summary, Verification
from apps.campaigns.storage import folder, rejudge
from apps.errors import Invalid, NotFound
from apps.projects.storage import snapshot
from apps.projects.storage.snapshot_rules import LINK
from apps.runners.daemon.filesystem.files import hash_file

M = TypeVar("M", bound=pydantic.BaseModel)

MAX_NAMED = 100
# All else at the top, such as a report, is the owner's own.
EVIDENCE = ("frozen", folder.SHARED, "rounds", "checks", "profiles", "final", "run")


class Damaged(Exception):
    """Raised when a file is damaged on which the rest of the verification depends."""


def verify(directory: Path, expect: str | None = None) -> Verification:
    directory = directory.resolve()
    if not directory.is_dir():
        raise NotFound("campaign_not_found", f"{directory} is not a folder. An archive must be unpacked first.")
    if not any((directory / name).exists() for name in ("summary.json", "plan.json", "campaign.json")):
        folder.campaign_id_in(directory)  # says what it is instead
    return Audit(directory).conclude(expect.strip().lower() if expect is not None else None)


def _require_known(rules_version: int) -> None:
    if rules_version > RULES_VERSION:
        raise Invalid("rules_unknown", "A newer release judged this campaign. Upgrade to verify it.")


class Audit:
    def __init__(self, directory: Path) -> None:
        self.directory, self.problems = directory, dict[str, str]()
        self.seen: set[str] = {"summary.json"}
        self.observations: list[Observation] = []
        self.root: str | None = None
        with contextlib.suppress(Damaged):
            self._campaign()
            self.problems |= dict.fromkeys(self._added_files(), "was added")

    def conclude(self, expect: str | None) -> Verification:
        last = self.observations[-1] if self.observations else None
        final = last.judgement.assessment if last and last.facts.kind in (Kind.FINAL, Kind.RUN) else None
        if expect is not None and expect != self.root and not self.problems:
            self.problems["."] = f"has the root digest {self.root}, and not the expected one: it is other evidence"
        problems = [Problem(file=file, problem=text) for file, text in self.problems.items()]
        if problems:
            more = f" {len(problems) - 1} more files are at fault." if len(problems) > 1 else ""
            message = f"{'The folder' if problems[0].file == '.' else problems[0].file} {problems[0].problem}.{more}"
        else:
            message = "Every hash matches, and every verdict follows from the saved results. "
            message += f"The final says: {final.headline} " if final else "There is no final, so nothing is claimed. "
            message += (
                "The root digest is the expected one."
                if expect
                else "That shows only that the folder agrees with itself: --expect ties it to the server's digest."
            )
        return Verification(
            verified=not problems,
            message=message,
            problems=problems[:MAX_NAMED],
            files=len(self.seen),
            attempts=len(self.observations),
            root_digest=None if problems else self.root,
            final_verdict=final.verdict if final and not problems else None,
        )

    def _campaign(self) -> None:
        summary = self._summary()
        head = folder.head(summary.status.id, summary.plan_sha256, summary.format_version)
        self._matches("campaign.json", hashlib.sha256(head).hexdigest())
        self._matches("state.json", summary.state_sha256)
        plan = self._parsed("plan.json", summary.plan_sha256, Plan)
        _require_known(plan.rules_version)
        if plan.task_sha256:
            self._matches("frozen/TASK.md", plan.task_sha256)
        baseline = snapshot.parse(self._read("frozen/baseline.json", plan.baseline_sha256))
        self._tree("frozen/baseline", baseline)
        self._tree("frozen/protocol", snapshot.parse(self._read("frozen/protocol.json", plan.protocol_sha256)))
        if (self.directory / folder.SHARED).exists():  # a copy may well leave hidden folders out
            self._tree(folder.SHARED, baseline)
        for record in summary.attempts:
            if record.folder:
                self._attempt(summary, plan, baseline, record)
        self._overviews(summary, plan)

    def _overviews(self, summary: Summary, plan: Plan) -> None:
        """Check summary.json and state.json, which people and `dashboard` read but the root digest does not cover."""
        status, last = summary.status, summary.attempts[-1] if summary.attempts else None
        rounds = [seen for seen in self.observations if seen.facts.kind is Kind.ROUND]
        used = [seen for seen in rounds if seen.judgement.assessment.verdict is not Verdict.INCONCLUSIVE]
        best = [seen for seen in used if seen.judgement.selection and seen.judgement.selection.promoted][-1:]
        # Once the final has begun, the best is the round that it measures.
        if nominated := [record.parent for record in summary.attempts if record.kind is Kind.FINAL and record.parent]:
            best = [seen for seen in used if seen.number == nominated[-1]]
        claims = {
            "root digest": status.root_digest in (None, self.root),
            "assessment": status.assessment == (last and last.assessment)
            and not any(record.assessment for record in summary.attempts if not record.folder),
            "best candidate": (status.best.round, status.best.sha256)
            == ((best[0].number, best[0].facts.candidate_sha256) if best else (None, plan.baseline_sha256)),
            "count of rounds": status.completed_rounds == len(used),
        }
        if (wrong := [what for what, holds in claims.items() if not holds]) and not self.problems:
            self.problems["summary.json"] = f"gives another {wrong[0]} than its attempts do"
        if "state.json" not in self.problems and self._parsed("state.json", summary.state_sha256, Status) != status:
            self.problems["state.json"] = "does not say what summary.json says"

    def _summary(self) -> Summary:
        try:
            content = (self.directory / "summary.json").read_bytes()
            if folder.seal(content) != content:
                raise self._damaged("summary.json", "does not match its checksum")
            if json.loads(content)["format_version"] > FORMAT_VERSION:
                raise Invalid("format_unknown", "A newer release wrote this folder. Upgrade to verify it.")
            return Summary.model_validate_json(content)
        except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
            raise self._damaged("summary.json", "is missing, or cannot be read") from error

    def _attempt(self, summary: Summary, plan: Plan, baseline: snapshot.Manifest, record: AttemptRecord) -> None:
        where, stored = f"{record.folder}/observation.json", record.assessment
        if stored is None or stored.evidence is None:
            raise self._damaged("summary.json", f"has no hash for {where}: frozen files had been changed")
        observation = self._parsed(where, stored.evidence.sha256, Observation)
        _require_known(observation.facts.rules_version)
        facts, judgement, before = observation.facts, observation.judgement, len(self.problems)
        listed = (record.id, record.kind, record.number, record.note, record.usage)
        observed = (observation.attempt_id, facts.kind, observation.number, observation.note, observation.usage)
        judged = (stored.model_copy(update={"evidence": None}), record.selection, record.check, record.profile)
        agrees = judged == (judgement.assessment, judgement.selection, judgement.check, judgement.profile)
        if listed != observed or not agrees or facts.parent not in (None, record.parent):
            self.problems["summary.json"] = f"does not say what {where} says"
        links = (observation.campaign_id, observation.plan_sha256, observation.previous_sha256)
        if links != (summary.status.id, summary.plan_sha256, self.root):
            self.problems[where] = "does not follow on from the plan and the attempt before it"
        if observation.error:
            error = hashlib.sha256(folder.pretty(observation.error)).hexdigest()
            self._matches(f"{record.folder}/coordinator-error.json", error)
        for sha256 in facts.knowledge:
            self._matches(f"{record.folder}/knowledge/{sha256}.json", sha256)
        candidate = snapshot.apply(baseline, observation.changes)
        if snapshot.identity(candidate) != facts.candidate_sha256:
            self.problems[where] = "lists other files than those that were measured"
        if not record.kind.is_aside:
            self._tree(f"{record.folder}/candidate", candidate)
        try:
            blocks = json.loads(self._read(f"{record.folder}/execution.json", observation.execution_sha256))["blocks"]
            results = dict(self._steps(str(record.folder), blocks))
            if len(self.problems) == before and (
                flaw := rejudge.flaw(plan, observation, self.observations, blocks, results)
            ):
                self.problems[where] = flaw
        except (ValueError, LookupError, TypeError, ArithmeticError, AssertionError) as error:
            raise self._damaged(f"{record.folder}/execution.json", f"cannot be judged ({error!r})") from error
        self.observations.append(observation)
        self.root = stored.evidence.sha256

    def _steps(self, attempt: str, blocks: list[dict[str, Any]]) -> Iterator[tuple[str, bytes]]:
        """Check each step's files, and give its result under its hash."""
        for step in (step for block in blocks for step in block["steps"]):
            for name, suffix in folder.STEP_FILES.items():
                path = f"{attempt}/steps/{step['name']}.{suffix}"
                if step[name] and self._matches(path, step[name]) and name == "result":
                    yield step[name], (self.directory / path).read_bytes()

    def _tree(self, root: str, manifest: snapshot.Manifest) -> None:
        """Check the hashes of a manifest's files. Modes are ignored, since copying and unpacking change them."""
        for path, entry in manifest.items():
            if entry.mode == LINK:
                self._links(f"{root}/{path}", entry.sha256)
            else:
                self._matches(f"{root}/{path}", entry.sha256)

    def _links(self, path: str, sha256: str) -> None:
        self.seen.add(path)
        link = self.directory / path
        if link.parent.resolve() != link.parent or not folder.is_link(str(link), sha256):
            self.problems[path] = "is missing, or is not the link that it was"

    def _added_files(self) -> Iterator[str]:
        for top in self.directory.iterdir():
            if top.name in EVIDENCE or top.name.startswith("final-try-"):
                for path, status in snapshot.walk(self.directory, top.name):
                    if not stat.S_ISDIR(status.st_mode) and path not in self.seen and not path.endswith("/.DS_Store"):
                        yield path

    def _matches(self, path: str, sha256: str) -> bool:
        self.seen.add(path)
        file = self.directory / path
        try:
            if file.resolve() != file or not file.is_file():
                self.problems[path] = "is missing, or is no plain file"
            elif hash_file(str(file)) != sha256:
                self.problems[path] = "does not match its hash"
        except OSError as error:
            self.problems[path] = f"cannot be read ({error.strerror})"
        return path not in self.problems

    def _read(self, path: str, sha256: str) -> bytes:
        if not self._matches(path, sha256):
            raise Damaged
        return (self.directory / path).read_bytes()

    def _parsed(self, path: str, sha256: str, kind: type[M]) -> M:
        try:
            return kind.model_validate_json(self._read(path, sha256))
        except pydantic.ValidationError as error:
            raise self._damaged(path, "is not in the format of a campaign's records") from error

    def _damaged(self, path: str, problem: str) -> Damaged:
        self.problems[path] = problem
        return Damaged()
