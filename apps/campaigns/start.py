"""Freeze a protocol and a baseline into a new campaign. Nothing is measured."""

import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from django.conf import settings
from pydantic.alias_generators import to_snake

from apps.accounts.users import Caller
from apps.campaigns import config, doubts, environment, folder, snapshot, starter
from apps.campaigns.arguments import ConfigSource, StartArguments
from apps.campaigns.models import Campaign
from apps.campaigns.rules import commands, declared
from apps.campaigns.rules.plan import RULES_VERSION, Metric, Plan
from apps.errors import Conflict, Invalid
from apps.ledger import events, evidence, requests
from apps.projects import files, organise, selection, workspace
from apps.projects.models import Session
from apps.runners import isolation, placement
from apps.runners.models import LOCAL

DEFAULT_PAIRS = 60
DEFAULT_TIMEOUT_SECONDS = 900


def start(caller: Caller, arguments: StartArguments) -> Campaign:
    session = organise.session_for_work(caller, arguments.session)
    request = (f"{session.id}:campaigns", arguments.request_id, arguments.model_dump(exclude_defaults=True))
    receipt = requests.replay(*request)
    if receipt is None:
        campaign = Campaign(session=session, created_by=caller.user)
        repo = _folder(caller, session, arguments.repo, "repo")
        protocol = _folder(caller, session, arguments.protocol, "protocol") if arguments.protocol else None
        campaign.directory = str(_new_directory(caller, campaign, arguments.directory, repo, protocol))
        campaign.name = arguments.name or declared.name_after(
            *[campaign.path] * bool(arguments.directory), repo, repo.parent
        )
        campaign.plan_json = _freeze(caller, session, arguments, repo, protocol).plain()
        campaign.plan_sha256 = evidence.store(folder.pretty(campaign.plan_json))
        # The folder is made under another name, and appears in the transaction that makes the campaign.
        draft = campaign.path.with_name(f".{campaign.id}")
        try:
            folder.write_frozen(campaign, draft)
            receipt = requests.once(*request, lambda: _create(caller, campaign, draft))
        except OSError as error:
            raise Invalid("directory_unusable", f"{campaign.path} cannot be made: {error.strerror}.") from error
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return Campaign.objects.get(pk=receipt["campaign"])


def read_arguments(caller: Caller, given: object, spell: Callable[[str], str] = str) -> StartArguments:
    """What a door was sent, laid over the campaign.toml that its `config` names."""
    if not isinstance(given, Mapping):
        return StartArguments.parse(given, spell)
    source = ConfigSource.parse(given, spell)
    sent = {to_snake(name): value for name, value in given.items() if name != "config" and value is not None}
    path = None
    if source.config:
        path = workspace.resolve(caller, organise.session_for_work(caller, source.session), source.config)
    return StartArguments.parse(config.laid_over(path, sent, resolved=True), spell)


def _create(caller: Caller, campaign: Campaign, draft: Path) -> requests.Receipt:
    campaign.save(force_insert=True)
    events.append(campaign.stream, campaign.id, "campaign.started", caller, name=campaign.name)
    draft.rename(campaign.path)
    return {"campaign": campaign.id}


def _freeze(caller: Caller, session: Session, given: StartArguments, repo: Path, protocol: Path | None) -> Plan:
    runner = selection.reach(caller, session, given.runner)
    isolation.is_sandboxed(runner)
    placement.needs(runner, 0, given.gpus)
    measure = commands.split(given.measure_command, "measure command")
    quality = commands.split(given.quality_command, "quality command")
    build = commands.split(given.build_command, "build command") if given.build_command else None
    words = [*measure, *quality, *(build or [])]
    for name in sorted(commands.placeholders(words)):
        if name.startswith("input:") and name.removeprefix("input:") not in given.input:
            raise Invalid("invalid_command", f"A command uses {{{name}}}, but no input has that name.")
        if name == "protocol" and protocol is None:
            raise Invalid("invalid_command", "A command uses {protocol}, but no protocol folder is given.")

    around = environment.fix(caller, session, runner, given, words)
    include = sorted({declared.within(repo, name) for name in given.include})
    cache_dirs = sorted({workspace.relative_path(name) for name in given.cache_dir})
    if clash := [name for name in include for cache in cache_dirs if Path(name).is_relative_to(cache)]:
        raise Invalid("invalid_path", f"{clash[0]} is declared, so it cannot lie in a cache folder.")
    task = (
        files.read_bytes(workspace.resolve(caller, session, given.instructions), resolved=True)
        if given.instructions
        else None
    )
    inputs = environment.fingerprint_inputs(caller, session, runner, given.input)
    baseline = snapshot.take(repo, include, skip=cache_dirs)
    if not baseline:
        raise Invalid("empty_snapshot", f"The declared paths of {repo} hold no files.")
    if clash := [cache for cache in cache_dirs if baseline.keys() & set(map(str, Path(cache).parents))]:
        raise Invalid("invalid_path", f"The cache folder {clash[0]} would lie within a declared file.")
    used = [] if caller.at_console else [str(repo)]
    if used and runner == LOCAL:
        used += [*around.visible, *(known.path for known in inputs.values())]

    third = 20 * given.max_minutes  # of the whole time, in seconds: what a default may take of a short campaign
    timeout = given.evaluation_timeout_seconds or min(DEFAULT_TIMEOUT_SECONDS, third)
    reserve = timeout if 2 * timeout <= 3 * third else third
    scripts = snapshot.take(protocol, ["."]) if protocol else {}
    plan = Plan(
        rules_version=RULES_VERSION,
        repo=str(repo),
        include=include,
        baseline_sha256=snapshot.store(baseline),
        protocol_sha256=snapshot.store(scripts),
        task_sha256=None if task is None else evidence.store(task),
        measure_command=measure,
        quality_command=quality,
        build_command=build,
        cache_dirs=cache_dirs,
        metric=Metric(
            key=given.metric_key,
            unit=(given.metric_unit or "") if given.metric_key else "s",
            direction=given.direction or "minimize",
            scale=given.metric_scale,
        ),
        quality_key=given.quality_key,
        scope=given.scope,
        gate=given.min_improvement_pct or given.min_improvement,
        warmups=given.warmups,
        max_pairs=given.max_pairs or DEFAULT_PAIRS,
        repetitions=given.repetitions,
        on_crash=given.on_crash,
        rounds=given.rounds,
        round_mode=given.round_mode,
        max_minutes=given.max_minutes,
        evaluation_timeout_seconds=timeout,
        final_reserve_seconds=reserve if given.final_reserve_seconds is None else given.final_reserve_seconds,
        knowledge=given.knowledge == "on",
        condition=given.condition or "",
        runner=runner,
        gpus=given.gpus,
        shared=given.shared,
        prefix=around.prefix.path,
        revision_id=around.prefix.revision and around.prefix.revision.id,
        python=around.python,
        env=around.env,
        inputs=inputs,
        visible_paths=around.visible,
        granted_paths=[path for path in used if workspace.is_granted(session, Path(path))],
    )
    plan.warnings = doubts.about(
        plan, scripts, lambda path: runner == LOCAL and workspace.may_name(caller, session, path)
    )
    return plan


def _folder(caller: Caller, session: Session, named: str, what: str) -> Path:
    path = workspace.resolve(caller, session, named)
    if not os.path.isdir(path):  # noqa: PTH112 - Path's own raises where it may not look
        raise Invalid("invalid_path", f"The {what} {named} is not a folder.")
    return path


def _new_directory(caller: Caller, campaign: Campaign, named: str | None, repo: Path, protocol: Path | None) -> Path:
    if named is None:
        return Path(settings.HOME, "campaigns", campaign.id)
    if caller.bounds:  # the server writes there, so it must be out of the agent's reach
        raise Invalid("invalid_path", "Leave `directory` out. The server keeps the campaign's folder for you.")
    path = workspace.resolve(caller, campaign.session, named)
    declared.require_apart(path, repo, protocol)
    if not starter.is_free(path):
        raise Conflict("directory_exists", f"{path} exists already. A campaign needs a new directory.")
    return path
