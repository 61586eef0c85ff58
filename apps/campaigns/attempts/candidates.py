"""Make a round's snapshot from what its caller sent: a folder, texts, a patch or a Git ref."""

import dataclasses
import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from apps.accounts.users import Caller
from apps.campaigns import access
from apps.campaigns.arguments import RoundArguments
from apps.campaigns.models import Attempt, Campaign, Pilot
from apps.campaigns.rules import declared, work_tree
from apps.campaigns.rules.fixed_files import CODE
from apps.campaigns.rules.plan import Plan
from apps.campaigns.rules.records import Kind, Verdict
from apps.campaigns.setup import compiled, material
from apps.campaigns.storage import patches
from apps.campaigns.storage.export import files_of
from apps.errors import Conflict, Invalid
from apps.projects.git.client import ScratchGit
from apps.projects.storage import snapshot, snapshot_rules, workspace
from apps.projects.storage.snapshot import Manifest
from apps.projects.storage.snapshot_rules import Selection

BROKEN = b'raise RuntimeError("this copy was broken on purpose, by campaign check")\n'
ELSEWHERE = (
    "This campaign's repo is on another computer, and the server's copy may be out of date. "
    "Send files or a patch, or submit from that computer's CLI."
)


class Candidate(NamedTuple):
    files: Manifest
    parent: int = 0
    unchangeable: list[str] = []  # the fixed paths that it was sent with changes to

    @classmethod
    def of(cls, attempt: Attempt | None, baseline: Manifest) -> "Candidate":
        return cls(files_of(attempt, baseline), attempt.number if attempt else 0)

    @property
    def warnings(self) -> list[str]:
        named = work_tree.listed(self.unchangeable)
        return [f"Its changes to fixed files were left out, and the baseline's were used: {named}."] if named else []


def of_round(
    caller: Caller, campaign: Campaign, given: RoundArguments, pilot: Pilot | None, baseline: Manifest
) -> Candidate:
    plan = campaign.plan
    parent = Candidate.of(campaign.best if given.parent is None else access.get_round(campaign, given.parent), baseline)
    if given.patch is not None:
        sent = _patched(plan, given.patch, [parent, *([Candidate(baseline)] if given.parent is None else [])])
    elif given.files is not None:
        sent = parent._replace(files=snapshot.overlay(parent.files, given.files, plan.selection))
    elif given.ref:
        sent = Candidate(_at_ref(caller, campaign, given.ref, baseline), given.parent or 0)
    elif given.candidate and (earlier := _recorded_in(campaign, given.candidate)):
        # It is the Project's own record, wherever it lies, and may have been edited there.
        root = campaign.path / earlier.folder / "candidate"
        selection = _selection(plan, root, files_of(earlier, baseline))
        own = earlier.parent if earlier.verdict == Verdict.INCONCLUSIVE else earlier.number
        sent = Candidate(
            snapshot.of(snapshot.scan(root, selection, ScratchGit())), own if given.parent is None else given.parent
        )
    else:
        files = _in_folder(caller, campaign, given.candidate, pilot, baseline.keys() | parent.files.keys())
        sent = Candidate(files, _last_of(pilot) if pilot and given.parent is None else parent.parent)
    if plan.builds_afresh:
        stale = {*compiled.leftovers(sent.files, sent.files.keys() - baseline.keys(), plan.include)}
        sent = sent._replace(files={path: entry for path, entry in sent.files.items() if path not in stale})
    return with_fixed_files(plan, baseline, sent)


def with_fixed_files(plan: Plan, baseline: Manifest, sent: Candidate) -> Candidate:
    is_fixed, changes = snapshot_rules.matcher(plan.fixed), snapshot.changes(baseline, sent.files)
    allowed = {path: entry for path, entry in changes.items() if not is_fixed(path)}
    refused = [path for path in changes.keys() - allowed.keys() if declared.covers(plan.include, path)]
    return Candidate(snapshot.checked(snapshot.apply(baseline, allowed)), sent.parent, sorted(refused))


def require_new(campaign: Campaign, candidate: Candidate, sha256: str) -> None:
    """Refuse files that have been measured, or are about to be. Most likely the edit was not saved, or not declared."""
    same = campaign.rounds().filter(facts_json__candidate_sha256=sha256).defer("changes").first()
    if same or sha256 == campaign.plan.baseline_sha256:
        whose = f"round {same.number}'s" if same else "the baseline's"
        why = "Is the edited file saved, declared and not ignored?"
        if candidate.unchangeable:
            why = f"It changes only fixed files: {work_tree.listed(candidate.unchangeable)}."
        message = f"The candidate's files are {whose}, so no round was used. {why} To measure it anyway, give `again`."
        raise Conflict("candidate_unchanged", message, round=same.number if same else 0)


def broken(plan: Plan, baseline: Manifest) -> Candidate:
    """A copy that must fail the protocol, for a check."""
    is_fixed = snapshot_rules.matcher(plan.fixed)
    free = [path for path, entry in baseline.items() if entry.mode != snapshot_rules.LINK and not is_fixed(path)]
    # Data files stay whole: a script that reads them here but takes its code from elsewhere must not fail.
    code, entry = [path for path in free if CODE.search(path)] or free, snapshot.Entry.store(BROKEN)
    return Candidate(baseline | {path: entry._replace(mode=baseline[path].mode) for path in code})


def _patched(plan: Plan, patch: str, bases: list[Candidate]) -> Candidate:
    """Apply a patch to the first base that it fits. What `git diff` prints is against the baseline, not the best."""
    failures = {}
    for base in {base.parent: base for base in bases}.values():
        try:
            files = patches.apply(base.files, patch, plan.selection, plan.checkout.prefix if plan.checkout else "")
            return base._replace(files=files)
        except patches.DoesNotApply as failure:
            failures[f"round {base.parent}" if base.parent else "the baseline"] = failure.message
    message = f"The patch does not apply to {' or '.join(failures)}. {next(iter(failures.values()))}."
    if plan.checkout and plan.checkout.uncommitted:
        message += " The baseline has the changes that were uncommitted at the start, which `git diff` shows again."
    raise Invalid("invalid_patch", message)


def _at_ref(caller: Caller, campaign: Campaign, ref: str, baseline: Manifest) -> Manifest:
    plan, repo = campaign.plan, Path(campaign.plan.repo)
    if (git := material.git_for(caller, campaign.session, repo, approved=True)) is None:
        raise Invalid("candidate_required", ELSEWHERE)
    files = snapshot.with_modes_of(baseline, material.take_ref(git, repo, ref, plan.selection))
    # A ref cannot have deleted a file that was never committed.
    uncommitted = set(plan.checkout.uncommitted if plan.checkout else ())
    return {
        path: entry for path, entry in baseline.items() if uncommitted and declared.covers(uncommitted, path)
    } | files


def _in_folder(caller: Caller, campaign: Campaign, named: str | None, pilot: Pilot | None, known: set[str]) -> Manifest:
    session, root = campaign.session, Path(campaign.plan.repo)
    if named:
        root = workspace.resolve(caller, session, named, reading=True)
    elif pilot:
        root = pilot.candidate
    elif material.is_upload(session, root):
        raise Invalid("candidate_required", ELSEWHERE)
    selection = _selection(campaign.plan, root, known)
    # The repo was approved at the start, perhaps at the console, so it need not be a path that this caller may name.
    return material.take(caller, session, root, selection, approved=root == Path(campaign.plan.repo))


def _selection(plan: Plan, root: Path, known: Collection[str]) -> Selection:
    return dataclasses.replace(plan.selection, include=declared.still_there(root, plan.include), tracked=known)


def _recorded_in(campaign: Campaign, named: str) -> Attempt | None:
    """The round whose candidate/ in the campaign's own folder this is. A relative path may start at that folder."""
    path = Path(os.path.normpath(campaign.path / named))
    if path.name != "candidate" or path.parent.parent != campaign.path / "rounds":
        return None
    rounds = campaign.attempts.filter(kind=Kind.ROUND).exclude(verdict="").defer("changes", "facts_json", "outcome")
    return next((one for one in rounds if campaign.path / one.folder == path.parent), None)


def _last_of(pilot: Pilot) -> int:
    """The round that an agent's folder most likely began from, since it is to undo what has failed."""
    own = pilot.campaign.rounds().filter(verdict=Verdict.PASS, pk__in=pilot.task.awaited.values("target_id")).last()
    return own.number if own else pilot.began_from
