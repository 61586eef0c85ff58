"""Operations that name folders, from a computer that shares no files with the server. Those are uploaded first."""

import contextlib
import os
from pathlib import Path
from typing import Any

from apps.api.operations import campaigns as ops
from apps.api.operations.records import GetCampaign
from apps.campaigns.arguments import RoundArguments, StartArguments
from apps.campaigns.rules import declared
from sciencediscovery.cli.transport import Reply, call, links, uploading
from sciencediscovery.cli.transport.workspace import Workspace


def start_campaign(arguments: StartArguments) -> Reply:
    repo, directory = Path(arguments.repo).resolve(), Path(str(arguments.directory)).resolve()
    protocol = Path(arguments.protocol).resolve() if arguments.protocol else None
    links.require_new(directory, arguments.request_id)
    declared.require_apart(directory, repo, protocol)
    workspace, include = Workspace(arguments.session), [declared.within(repo, name) for name in arguments.include]
    hidden = {what: Path(path).resolve() for what in declared.HIDDEN if (path := getattr(arguments, what))}
    declared.require_hidden(hidden, repo, include, protocol)
    name = arguments.name or declared.name_after(directory, repo, repo.parent)
    with uploading.place_for(repo) as place, contextlib.ExitStack() as afterwards:
        there: dict[str, Any] = {"directory": None, "name": name, "include": include, "repo": f"{place}/repo"}
        uploading.mirror(workspace, repo, include, list(map(os.path.normpath, arguments.cache_dir)), there["repo"])
        if protocol:
            there["protocol"] = f"{place}/protocol"
            uploading.mirror(workspace, protocol, ["."], [], there["protocol"])
        for what, folder in hidden.items():
            there[what] = f"{place}/{what}"
            afterwards.callback(uploading.clear, workspace, there[what])  # since this token can read the workspace
            uploading.mirror(workspace, folder, ["."], [], there[what])
        if arguments.instructions:
            text = Path(arguments.instructions).resolve()
            there["instructions"] = f"{place}/instructions/{text.name}"
            uploading.mirror(workspace, text.parent, [text.name], [], f"{place}/instructions")
        reply = call(ops.StartCampaign, **arguments.model_dump(exclude_defaults=True) | there)
        links.write(directory, reply["id"], repo, arguments.request_id)
    return reply


def submit_round(campaign_id: str, directory: Path | None, arguments: RoundArguments) -> Reply:
    given, repo = arguments.model_dump(exclude_unset=True), links.read(directory).repo if directory else None
    if arguments.patch is not None or not (source := arguments.candidate or repo):
        return call(ops.SubmitRound, campaign=campaign_id, **given)
    campaign, root = call(GetCampaign, campaign=campaign_id), Path(source).resolve()
    # Any candidate differs little from the repo, so it takes the place of the repo's copy.
    with uploading.place_for(Path(repo) if repo and Path(repo).is_dir() else root) as place:
        workspace, there = Workspace(campaign["session_id"]), f"{place}/repo"
        uploading.mirror(workspace, root, campaign["include"], campaign["cache_dirs"], there, is_candidate=True)
        return call(ops.SubmitRound, campaign=campaign_id, **given | {"candidate": there})
