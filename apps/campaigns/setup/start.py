"""Freeze a protocol and a baseline into a new campaign. Nothing is measured."""

import secrets
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from django.conf import settings
from django.utils import timezone
from pydantic.alias_generators import to_snake

from apps.accounts.users import Caller
from apps.campaigns import status
from apps.campaigns.arguments import ConfigSource, ScaffoldArguments, Settings, StartArguments
from apps.campaigns.models import Campaign
from apps.campaigns.rules import declared
from apps.campaigns.setup import config, material, starter
from apps.campaigns.setup.freeze import freeze
from apps.campaigns.setup.material import Material
from apps.campaigns.storage import drift, folder
from apps.errors import Conflict, Invalid
from apps.ids import new_id
from apps.ledger import events, evidence, requests
from apps.projects import organise
from apps.projects.models import PrivatePath, Session
from apps.projects.storage import private_paths, workspace

NOT_REPEATED = {"directory", "session", "request_id"}


def start(
    caller: Caller,
    arguments: StartArguments,
    ready_made: Material | None = None,
    *,
    one_off: bool = False,
    gather: Callable[[Caller, Session, StartArguments], Material] = material.named,
    derived_from: Settings | None = None,
    refuse_warnings: bool = False,
) -> Campaign:
    """Create a campaign. With `ready_made`, the arguments' own repo, protocol and other paths are not read.

    `derived_from` is what the caller sent, if that was not `arguments`.
    """
    session = organise.session_for_work(caller, arguments.session)
    in_place = ready_made.in_place if ready_made else None
    sent = [arguments.model_dump(exclude_defaults=True), in_place.plain() if in_place else None]
    request = (f"{session.id}:{'runs' if one_off else 'campaigns'}", arguments.request_id, sent)
    receipt = requests.replay(*request)
    if receipt is None:
        campaign = Campaign(
            id=new_id("run" if one_off else "cmp"), session=session, created_by=caller.user, one_off=one_off
        )
        repo = ready_made.repo if ready_made else material.folder(caller, session, arguments.repo, "repo", reading=True)
        protocol = None
        if arguments.protocol:
            protocol = material.folder(caller, session, arguments.protocol, "protocol", reading=True)
        campaign.directory = str(_new_directory(caller, campaign, arguments.directory, repo, protocol))
        named_folders = [campaign.path] if arguments.directory else []
        campaign.name = arguments.name or declared.name_after(*named_folders, repo, repo.parent)
        plan = freeze(caller, session, arguments, ready_made or gather(caller, session, arguments))
        if refuse_warnings and plan.warnings:
            raise Invalid("protocol_warnings", " ".join(["Nothing was frozen.", *plan.warnings]))
        if not (ready_made or one_off):
            campaign.arguments = (derived_from or arguments).model_dump(exclude_defaults=True, exclude=NOT_REPEATED)
        campaign.plan_json, campaign.origin = plan.plain(), plan.origin.name if plan.origin else ""
        campaign.agent, campaign.model = plan.agent, plan.model
        campaign.plan_sha256 = evidence.store(folder.pretty(campaign.plan_json))
        # The folder is made under another name, and appears in the transaction that makes the campaign.
        draft = campaign.path.with_name(f".{campaign.id}")
        try:
            folder.write_frozen(campaign, draft)
            campaign.frozen_signature = drift.signature(draft)
            receipt = requests.once(*request, lambda: _create(caller, campaign, draft))
        except OSError as error:
            raise Invalid("directory_unusable", f"{campaign.path} cannot be made: {error.strerror}.") from error
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    campaign = Campaign.objects.get(pk=receipt["campaign"])
    status.write_folder(campaign)
    return campaign


def read_arguments(caller: Caller, given: object, spell: Callable[[str], str] = str) -> StartArguments:
    """Parse what an entry point was sent, merged over the campaign.toml that its `config` names."""
    if not isinstance(given, Mapping):
        return StartArguments.parse(given, spell)
    source = ConfigSource.parse(given, spell)
    sent = {to_snake(name): value for name, value in given.items() if name != "config" and value is not None}
    path = None
    if source.config:
        path = workspace.resolve(caller, organise.session_for_work(caller, source.session), source.config, reading=True)
    return StartArguments.parse(config.laid_over(path, sent, resolved=True), spell)


def _create(caller: Caller, campaign: Campaign, draft: Path) -> requests.Receipt:
    campaign.folder_due_at = timezone.now()
    campaign.save(force_insert=True)
    events.append(campaign.stream, campaign.id, "campaign.started", caller, name=campaign.name)
    if not campaign.path.is_relative_to(settings.HOME):
        private_paths.add(campaign.path, PrivatePath.Kind.RECORDS, campaign.stream)
    for held_out in filter(None, [campaign.plan.holdout, campaign.plan.answers]):
        private_paths.add(held_out.source, PrivatePath.Kind.SECRET, campaign.stream)
    draft.rename(campaign.path)
    return {"campaign": campaign.id}


def _new_directory(caller: Caller, campaign: Campaign, named: str | None, repo: Path, protocol: Path | None) -> Path:
    if named is None:
        return Path(settings.HOME, "runs" if campaign.one_off else "campaigns", campaign.id)
    if caller.bounds:  # the server writes there, so it must be out of the agent's reach
        raise Invalid("invalid_path", "Leave `directory` out. The server keeps the campaign's folder for you.")
    path = workspace.resolve(caller, campaign.session, named)
    declared.require_apart(path, repo, protocol)
    private_paths.require_unshared(path, campaign.stream)
    if not starter.is_free(path):
        raise Conflict("directory_exists", f"{path} exists already. A campaign needs a new directory.")
    return path


def scaffold(caller: Caller, arguments: ScaffoldArguments) -> starter.Scaffolded:
    session = organise.session_for_work(caller, arguments.session)
    return starter.write(settings.BUNDLED, workspace.resolve(caller, session, arguments.directory))


def example_settings(caller: Caller, session: Session) -> dict[str, Any]:
    """Write the starter into a new folder of the workspace, and return its settings with paths that start there."""
    written = scaffold(caller, ScaffoldArguments(directory=f"starter-{secrets.token_hex(2)}", session=session.id))
    return {
        name: value.removeprefix(f"{session.workspace}/") if isinstance(value, str) else value
        for name, value in config.laid_over(Path(written.config), {}).items()
        if name not in NOT_REPEATED
    }
