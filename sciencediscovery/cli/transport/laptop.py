"""Operations that name folders, from a computer that shares no files with the server. Those are uploaded first."""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import Any

from apps.api.operations import campaigns as ops
from apps.api.operations.records import GetCampaign
from apps.campaigns.arguments import RoundArguments
from apps.campaigns.rules import declared, work_tree
from apps.errors import Invalid
from apps.projects.git import branches, checkout
from apps.projects.git.client import Git
from apps.projects.git.records import Checkout, Commit
from apps.projects.storage.snapshot_rules import Selection, is_pattern
from sciencediscovery.cli.transport import Reply, call, links, uploading
from sciencediscovery.cli.transport.workspace import Workspace


def start_campaign(arguments: ops.StartCampaign | ops.OptimizeRepo) -> Reply:
    repo, directory = (
        Path(arguments.repo).resolve(),
        Path(arguments.directory).resolve() if arguments.directory else None,
    )
    protocol = Path(arguments.protocol).resolve() if arguments.protocol else None
    if directory:
        links.require_new(directory, arguments.request_id)
        declared.require_apart(directory, repo, protocol)
    workspace, include = Workspace(arguments.session), [declared.within(repo, name) for name in arguments.include]
    fixed = [name if is_pattern(name) else declared.within(repo, name) for name in arguments.fixed]
    copied = [*include, *(name for name in fixed if not is_pattern(name))]
    hidden = {what: Path(path).resolve() for what in declared.HIDDEN if (path := getattr(arguments, what))}
    declared.require_hidden(hidden, repo, copied, protocol)
    name = arguments.name or declared.name_after(*filter(None, [directory, repo, repo.parent]))
    with uploading.place_for(repo) as place, contextlib.ExitStack() as afterwards:
        there: dict[str, Any] = {
            "directory": None,
            "name": name,
            "include": include,
            "fixed": fixed,
            "repo": f"{place}/repo",
        }
        selection = Selection(copied, list(map(os.path.normpath, arguments.cache_dir)), arguments.exclude)
        uploading.mirror(workspace, repo, selection, there["repo"], Git())
        uploading.mirror_checkout(workspace, repo, place, hidden.values())
        if protocol:
            there["protocol"] = f"{place}/protocol"
            uploading.mirror(workspace, protocol, Selection(), there["protocol"])
        for what, folder in hidden.items():
            there[what] = f"{place}/{what}"
            afterwards.callback(uploading.clear, workspace, there[what])  # since this token can read the workspace
            uploading.mirror(workspace, folder, Selection(), there[what])
        if arguments.instructions:
            text = Path(arguments.instructions).resolve()
            there["instructions"] = f"{place}/instructions/{text.name}"
            uploading.mirror(workspace, text.parent, Selection([text.name]), f"{place}/instructions")
        reply = call(type(arguments), **arguments.model_dump(exclude_defaults=True) | there)
        links.write(directory, reply["id"], repo, arguments.request_id)
    return reply | {"repo": str(repo)}


def submit_round(campaign_id: str, directory: Path | None, arguments: RoundArguments) -> Reply:
    given, repo = arguments.model_dump(exclude_unset=True), links.repo_of(campaign_id, directory)
    if arguments.patch is not None or not (source := arguments.candidate or repo):
        return call(ops.SubmitRound, campaign=campaign_id, **given)
    campaign, root = call(GetCampaign, campaign=campaign_id), Path(source).resolve()
    # Any candidate differs little from the repo, so it takes the place of the repo's copy.
    with (
        uploading.place_for(repo if repo and repo.is_dir() else root) as place,
        tempfile.TemporaryDirectory() as scratch,
    ):
        if ref := given.pop("ref", None):
            root, given["parent"] = checkout.write_ref(Git(), root, ref, Path(scratch).resolve()), arguments.parent or 0
        workspace, there = Workspace(campaign["session_id"]), f"{place}/repo"
        uploading.mirror(workspace, root, _selection(campaign), there, None if ref else Git(), is_candidate=True)
        return call(ops.SubmitRound, campaign=campaign_id, **given | {"candidate": there})


def compare_work_tree(campaign_id: str, repo: Path, shipment: Reply) -> list[str]:
    what = "what was proved" if shipment["proved"] else f"round {shipment['round']}"
    selection = _selection(call(GetCampaign, campaign=campaign_id))
    return work_tree.warnings(repo, selection, Git(), shipment["hashes"], what) if shipment["round"] else []


def create_branch(repo: Path | None, shipment: Reply, name: str) -> str:
    place, git = Checkout.model_validate(shipment["checkout"]), Git()
    if not (top := git.top_of(repo or Path.cwd())):
        raise Invalid("not_a_checkout", "Run this in a Git checkout of the campaign's repo.")
    return branches.create(git, top / place.prefix, place, name, list(map(Commit.model_validate, shipment["commits"])))


def _selection(campaign: Reply) -> Selection:
    return Selection(campaign["include"], campaign["cache_dirs"], campaign["exclude"])
