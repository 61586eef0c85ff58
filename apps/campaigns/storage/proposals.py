"""Hand a round's code back to Git: as a branch on the baseline's commit, with the text for a pull request."""

import base64
from pathlib import Path

from django.db import transaction

from apps.accounts.users import Caller
from apps.campaigns.arguments import BranchArguments
from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.reports import pull_request
from apps.campaigns.rules import declared, work_tree
from apps.campaigns.schemas import Branch, Proposal, Shipment
from apps.campaigns.setup import material
from apps.campaigns.storage import export
from apps.errors import Conflict, Forbidden
from apps.ledger import events, evidence
from apps.projects.git import branches, confined
from apps.projects.git.records import Checkout, Commit, File
from apps.projects.storage import snapshot, snapshot_rules, workspace
from apps.runners.running import isolation

UNCOMMITTED = "Add what was uncommitted when the campaign began\n\nThe gain was measured against this commit.\n"


def propose(caller: Caller, campaign: Campaign, number: int | None) -> Proposal:
    plan, attempt = campaign.plan, export.chosen(campaign, number)
    proved, repo, warnings = export.is_proved(campaign, attempt), Path(plan.repo), []
    if attempt and not proved:
        warnings.append(f"{attempt} is not proved: no final has passed it.")
    if attempt and (git := material.git_for(caller, campaign.session, repo, approved=True)) and _may_read(campaign):
        what = "what was proved" if proved else f"round {attempt.number}"
        private = isolation.private_within(repo)
        warnings += work_tree.warnings(repo, plan.selection, git, _hashes(campaign, attempt), what, private)
    markdown = pull_request.markdown(campaign, attempt, proved=proved)
    return Proposal(round=attempt.number if attempt else None, proved=proved, markdown=markdown, warnings=warnings)


def ship(caller: Caller, campaign: Campaign, number: int | None, *, with_commits: bool) -> Shipment:
    """The proposal for the CLI, which compares the work tree and makes the branch itself if the repo is a laptop's."""
    shipment, attempt = Shipment(**dict(propose(caller, campaign, number))), export.chosen(campaign, number)
    if material.is_upload(campaign.session, Path(campaign.plan.repo)):
        shipment.hashes = _hashes(campaign, attempt)
        if with_commits:
            shipment.checkout, shipment.commits = _commits(campaign, attempt, shipment)
    return shipment


def branch(caller: Caller, campaign: Campaign, given: BranchArguments) -> Branch:
    session, repo = campaign.session, Path(campaign.plan.repo)
    git = material.git_for(caller, session, repo)
    if git is None:
        advice = "Run `sciencediscovery campaign export --branch NAME` there."
        raise Conflict("repo_elsewhere", f"This campaign's repo is on another computer. {advice}")
    proposal = propose(caller, campaign, given.round)
    checkout, commits = _commits(campaign, export.chosen(campaign, given.round), proposal)
    writes = confined.folders_of(repo)
    if closed := [folder for folder in writes if not workspace.may_name(caller, session, folder)]:
        advice = "Run `sciencediscovery campaign export --branch NAME` on the server, or have staff grant it."
        raise Forbidden("path_not_allowed", f"The Project may not write in {closed[0]}. {advice}")
    commit = branches.create(git, repo, checkout, given.branch, commits, writes)
    with transaction.atomic():
        events.append(campaign.stream, campaign.id, "campaign.branched", caller, branch=given.branch, commit=commit)
    return Branch(**dict(proposal), branch=given.branch, commit=commit)


def _commits(campaign: Campaign, attempt: Attempt | None, proposal: Proposal) -> tuple[Checkout, list[Commit]]:
    """The round's commit, after one with what the baseline had beyond its own commit. The proposal is told of that."""
    plan, baseline = campaign.plan, snapshot.load(campaign.plan.baseline_sha256)
    if (checkout := plan.checkout) is None:
        raise Conflict("not_a_checkout", "The baseline was on no Git commit, so export it as a patch.")
    if attempt is None:
        raise Conflict("nothing_to_export", "No round has beaten the baseline, so there is nothing to commit.")
    if inner := sorted(path for path in attempt.changes if declared.covers(checkout.submodules, path)):
        message = f"{attempt} changes {inner[0]} in a submodule, which no branch of this repository can hold."
        raise Conflict("submodule_changed", f"{message} Export it as a patch.")
    is_excluded = snapshot_rules.matcher(plan.exclude)
    dirty = {
        path
        for path in checkout.uncommitted
        if (path in baseline or declared.covers(plan.include, path)) and not is_excluded(path)
    }
    if submodules := sorted(dirty & {*checkout.submodules}):
        proposal.warnings.append(
            f"The branch lacks what was uncommitted in the submodule {work_tree.listed(submodules)}."
        )
    dirty, added = dirty - {*submodules}, {*checkout.uncommitted} - {*submodules}
    before = {path: _file(entry) for path, entry in baseline.items() if added and declared.covers(added, path)}
    commits = []
    if dirty or before:
        commits.append(Commit(message=UNCOMMITTED, files=before, replaces=sorted(dirty)))
        named = work_tree.listed(sorted({*before} or dirty))
        proposal.warnings.append(f"The baseline had uncommitted changes, which are a commit of their own: {named}.")
    files = {path: _file(snapshot.Entry(*entry)) if entry else None for path, entry in attempt.changes.items()}
    message = pull_request.commit_message(campaign, attempt, proved=proposal.proved)
    return checkout, [*commits, Commit(message=message, files=files)]


def _file(entry: snapshot.Entry) -> File | None:
    return File(content=base64.b64encode(evidence.read(entry.sha256)), mode=entry.mode)


def _hashes(campaign: Campaign, attempt: Attempt | None) -> dict[str, str]:
    files = export.files_of(attempt, snapshot.load(campaign.plan.baseline_sha256))
    return {path: entry.sha256 for path, entry in files.items()}


def _may_read(campaign: Campaign) -> bool:
    """Whether the repo is still the Project's to look at."""
    plan = campaign.plan
    return plan.repo not in plan.granted_paths or workspace.is_granted(campaign.session, Path(plan.repo))
