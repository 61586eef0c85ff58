"""Look at a pack, measure one candidate for it, or freeze it into a campaign, which then needs nothing of this app."""

import os
import sys
from pathlib import Path
from typing import Any

from apps.accounts.users import Caller
from apps.agents.models import Task
from apps.benchmarks import catalogue, dispatch, readiness
from apps.benchmarks.arguments import PackRunArguments, SessionArguments, ShowArguments
from apps.benchmarks.rules.pack import KIT_JUDGE, Pack
from apps.benchmarks.schemas import PackDetails
from apps.campaigns.arguments import StartArguments
from apps.campaigns.attempts import submit
from apps.campaigns.attempts.candidates import Candidate
from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.rules import declared
from apps.campaigns.rules.plan import Holdout, Origin
from apps.campaigns.setup import material, start, starter
from apps.campaigns.setup.material import Material
from apps.errors import Conflict, Invalid
from apps.ids import new_id
from apps.ledger import evidence
from apps.projects import organise, selection
from apps.projects.models import Session
from apps.projects.storage import snapshot, workspace
from apps.projects.storage.snapshot import Manifest
from apps.projects.storage.snapshot_rules import Selection
from apps.runners.daemon.filesystem import transfer
from apps.runners.daemon.wire import Parcel
from apps.runners.models import LOCAL


def show(caller: Caller, given: ShowArguments) -> PackDetails:
    pack, session = catalogue.find(given.pack), organise.session_for_work(caller, given.session)
    return details(pack, readiness.missing(caller, session, pack, _settings(caller, session, pack, given)))


def details(pack: Pack, missing: list[str]) -> PackDetails:
    settings = catalogue.start_arguments(pack, {})
    return PackDetails.from_row(
        pack,
        **dict(catalogue.entry(pack)),
        **settings.model_dump(include={"rounds", "max_minutes", "scope"}),
        has_holdout=bool(pack.holdout),
        ready=not missing,
        missing=missing,
    )


def start_campaign(caller: Caller, given: SessionArguments) -> Campaign:
    job = dispatch.get_job(caller, given.job) if given.job else None
    pack = catalogue.find(given.pack)
    session = organise.session_for_work(caller, given.session or (job.session_id if job else None))
    repo = workspace.resolve(caller, session, given.candidate or _new_folder(pack, given))
    if os.path.isfile(repo):  # noqa: PTH113 - Path's own raises where it may not look
        raise Invalid("invalid_path", f"The candidate {repo} is a file. Name the folder to work in.")
    directory = workspace.resolve(caller, session, given.directory) if given.directory else None
    if directory and not given.candidate and starter.is_free(directory):  # otherwise it is refused, or sent again
        starter.require_no_earlier_work(repo)
    more: dict[str, Any] = {"repo": str(repo), "name": given.name or _name(pack, given)}
    if job:
        dispatch.admit(job, session, Origin(name=pack.id, version=pack.version), given.max_minutes)
        # One job, one campaign: sent again, this finds the first.
        more |= {"max_minutes": given.max_minutes or job.max_minutes, "request_id": job.id}
    settings = _settings(caller, session, pack, given, **more)
    _require_ready(caller, session, pack, settings)
    if directory:
        declared.require_apart(directory, repo, None)
    frozen = _material(pack, repo)
    campaign = start.start(caller, settings, frozen)
    if job:
        dispatch.link(caller, job, campaign)
    _fill_in(repo, {"TASK.md": snapshot.Entry.store(pack.task.encode())} | frozen.baseline)
    return campaign


def run(caller: Caller, given: PackRunArguments, task: Task | None = None) -> Attempt:
    pack, session = catalogue.find(given.pack), organise.session_for_work(caller, given.session)
    source = material.folder(caller, session, given.candidate, "candidate", reading=True) if given.candidate else None
    settings = _settings(caller, session, pack, given, name=pack.title, repo=str(source or pack.folder / "baseline"))
    _require_ready(caller, session, pack, settings)
    frozen = _material(pack, source or session.workspace)
    candidate = frozen.baseline
    if source:
        wanted = Selection(frozen.include, material.cache_dirs(settings), tracked=frozen.baseline)
        candidate = snapshot.checked(material.take(caller, session, source, wanted))
    return submit.submit_run(caller, start.start(caller, settings, frozen, one_off=True), Candidate(candidate), task)


def _settings(caller: Caller, session: Session, pack: Pack, given: ShowArguments, **more: Any) -> StartArguments:
    chosen = given.model_dump(include=set(StartArguments.model_fields), exclude_defaults=True, exclude_none=True)
    if not (given.python or given.environment) and selection.reach(caller, session, given.runner) == LOCAL:
        chosen["python"] = sys.executable  # which has NumPy
    return catalogue.start_arguments(pack, chosen | {"session": session.id, **more})


def _require_ready(caller: Caller, session: Session, pack: Pack, settings: StartArguments) -> None:
    if missing := readiness.missing(caller, session, pack, settings):
        raise Conflict("pack_not_ready", f"The pack {pack.id} cannot run there. {' '.join(missing)}", missing=missing)


def _name(pack: Pack, given: SessionArguments) -> str:
    return f"{pack.title}: {given.condition}"[:200] if given.condition else pack.title


def _new_folder(pack: Pack, given: SessionArguments) -> str:
    if given.directory:
        return f"{given.directory.rstrip('/')}-candidate"
    return f"{pack.id}-{evidence.digest(given.job or given.request_id or new_id('any'))[:8]}"


def _material(pack: Pack, repo: Path) -> Material:
    """The pack's files to freeze. Modes become 644 or 755, so that hashes do not depend on how it was installed."""

    def plain(manifest: Manifest) -> Manifest:
        return {path: entry._replace(mode=0o755 if entry.mode & 0o100 else 0o644) for path, entry in manifest.items()}

    def hidden(what: str, folder: Path | None) -> Holdout | None:
        return material.hold_out(what, folder, plain(snapshot.take(folder, ["."]))) if folder else None

    protocol = {name: snapshot.take(path.parent, [path.name])[path.name] for name, path in pack.protocol_files.items()}
    commands = pack.settings["quality_command"], pack.settings["measure_command"]
    return Material(
        repo=repo,
        include=sorted(set(pack.candidate_files)),
        baseline=plain(snapshot.take(pack.folder / "baseline", pack.candidate_files)),
        protocol=plain(protocol),
        task=pack.task.encode(),
        holdout=hidden("holdout", pack.holdout),
        answers=hidden("answers", pack.answers),
        isolated_judge=pack.uses_kit and all(str(command).startswith(KIT_JUDGE) for command in commands),
        origin=Origin(name=pack.id, version=pack.version),
    )


def _fill_in(repo: Path, files: Manifest) -> None:
    """Write the files that the repo lacks. Each is written atomically, since an existing file is never replaced."""
    for path, entry in files.items():
        if os.path.lexists(repo / path):
            continue
        try:
            transfer.receive(str(repo), {path: list(entry)}, Parcel(entry.size, evidence.chunks([entry.sha256])))
        except OSError as error:
            raise Invalid("directory_unusable", f"{repo / path} cannot be written: {error.strerror}.") from error
