"""Create, change and delete managed environments. A change is a new revision, built by a job on the Runner."""

import contextlib
import re
import time
from collections.abc import Callable

from django.db import IntegrityError, transaction

from apps.accounts.users import Caller
from apps.documents import storable
from apps.errors import Conflict, Forbidden, NotFound
from apps.ledger import events
from apps.runners import access, executions, isolation, logs, micromamba, pins, transport
from apps.runners.arguments import NewEnvironment, PackageChange, Sources
from apps.runners.daemon import wire
from apps.runners.health import Unreachable
from apps.runners.models import LAB, Environment, Execution, PackageSources, Revision
from apps.runners.recipes import INHERITED, Commands, Recipe

PROBLEM_CHARACTERS = 1500


def sources() -> Sources:
    stored = PackageSources.objects.values("conda_channels", "pip_index_url").first()
    return Sources.model_validate(stored or {})


@transaction.atomic
def set_sources(caller: Caller, given: Sources) -> None:
    access.require_keeper(caller, "set the package sources")
    PackageSources.objects.update_or_create(pk=1, defaults=given.plain())
    events.append(LAB, LAB, "sources.changed", caller, **given.plain())


def create(caller: Caller, runner: str, given: NewEnvironment) -> Revision:
    """An environment whose only builds failed is tried again."""
    failed = access.environments_on(runner).filter(name__iexact=given.name, current=None, language=given.language)
    environment = failed.first() or Environment(
        runner=runner, name=given.name, language=given.language, created_by=caller.user
    )
    return _build(
        caller, environment, Revision.Action.CREATE, given, lambda recipe: recipe.create(given.version, given)
    )


def install(caller: Caller, environment: Environment, given: PackageChange) -> Revision:
    before = current_of(environment).packages
    return _build(caller, environment, Revision.Action.INSTALL, given, lambda recipe: recipe.install(before, given))


def uninstall(caller: Caller, environment: Environment, given: PackageChange) -> Revision:
    before = current_of(environment).packages
    return _build(caller, environment, Revision.Action.UNINSTALL, given, lambda recipe: recipe.uninstall(before, given))


def cancel(caller: Caller, environment: Environment) -> None:
    _require_change(caller, environment)
    building = environment.revisions.filter(state=Revision.State.BUILDING).first()
    if building is None:
        raise Conflict("environment_idle", f"Nothing is being built in {environment}.")
    executions.cancel(caller, Execution.objects.get(pk=building.id))


def delete(caller: Caller, environment: Environment) -> None:
    _require_change(caller, environment)
    runner = transport.connect(environment.runner)
    with transaction.atomic():
        _lock_idle(environment)
        if environment.revisions.filter(pk__in=pins.in_use()).exists():
            raise Conflict(
                "environment_in_use",
                f"Running work or an unfinished campaign uses {environment}. Let it end, or archive its Session.",
            )
        Environment.objects.filter(pk=environment.pk).update(deleted=True)
        environment.revisions.update(on_disk=False)
        events.append(LAB, environment.id, "environment.deleted", caller, name=environment.name)
    with contextlib.suppress(OSError):
        runner.erase(_folder(environment))


def current_of(environment: Environment) -> Revision:
    if environment.current is None:
        raise Conflict("environment_not_ready", f"{environment} has not been built yet. See how its creation went.")
    return environment.current


def wait_briefly(revision: Revision, seconds: float) -> Revision:
    """It needs no worker."""
    deadline = time.monotonic() + seconds
    while revision.state == Revision.State.BUILDING and time.monotonic() < deadline:
        time.sleep(0.3)
        settle(revision.id)
        revision.refresh_from_db()
    return revision


def settle(revision_id: str) -> None:
    """Once its job has ended, read what it holds and make it current. Safe to call at any time."""
    revision = Revision.objects.select_related("environment").get(pk=revision_id)
    if revision.state != Revision.State.BUILDING:
        return
    job, environment = Execution.objects.get(pk=revision.id), revision.environment
    with contextlib.suppress(Unreachable):
        if job.state == Execution.State.NEW:
            executions.start_or_end(job)
        executions.collect(job)
        if job.state in Execution.LIVE:
            return
        packages, problem = [], _problem(job)
        try:
            packages = [] if problem else transport.connect(environment.runner).packages(revision.prefix)
        except (OSError, NotFound) as error:
            problem = f"Its packages could not be read: {error}"
        state = Revision.State.FAILED if problem else Revision.State.READY
        with transaction.atomic():
            building = Revision.objects.filter(pk=revision.pk, state=Revision.State.BUILDING)
            if not building.update(state=state, problem=storable(problem), packages=packages):
                return
            if not problem:
                Environment.objects.filter(pk=environment.pk).update(current=revision)
            events.append(LAB, environment.id, f"environment.{state}", revision=revision.number)
        with contextlib.suppress(OSError, NotFound):
            _prune(environment)


def _build(
    caller: Caller, environment: Environment, action: str, given: PackageChange, how: Callable[[Recipe], Commands]
) -> Revision:
    _require_change(caller, environment)
    program = micromamba.provide(environment.runner)
    sandboxed = isolation.is_sandboxed(environment.runner)
    root = wire.environments_path(transport.machine(environment.runner)["data_dir"])
    with transaction.atomic():
        if environment._state.adding:
            _store(environment)
        _lock_idle(environment)
        number = environment.revisions.count() + 1
        prefix = f"{_folder(environment)}/r{number}"
        revision = environment.revisions.create(
            number=number, action=action, asked=given.packages, prefix=prefix, created_by=caller.user
        )
        *before, last = how(Recipe(program, prefix, environment.language, sources()))
        caches = {"MAMBA_ROOT_PREFIX": root, "XDG_CACHE_HOME": f"{root}/cache"}
        job = wire.Job(
            before=before,
            argv=last,
            cwd=root,  # as one mount, so that packages can be hard links to the cache
            env=isolation.clean_environment(environment.runner) | caches | {"PYTHONUNBUFFERED": "1"},
            inherit=INHERITED,
            writes=[],
            sandbox=isolation.walls([], [f"{root}/bin"], environment.runner) if sandboxed else None,
        )
        executions.create(
            revision.id, job, runner=environment.runner, owner=revision.id, stream=LAB, subject=environment.id
        )
        events.append(LAB, environment.id, "environment.building", caller, action=action, packages=given.packages)
    settle(revision.id)
    revision.refresh_from_db()
    return revision


def _store(environment: Environment) -> None:
    try:
        environment.save(force_insert=True)
    except IntegrityError:
        raise Conflict("name_taken", f"That Runner has an environment called {environment.name} already.") from None


def _lock_idle(environment: Environment) -> None:
    now = Environment.objects.select_for_update().get(pk=environment.pk)
    building = now.revisions.filter(state=Revision.State.BUILDING).exists()
    if building or now.deleted or now.current_id != environment.current_id:
        raise Conflict("environment_busy", f"{environment} is being changed. Wait for that, then try again.")


def _require_change(caller: Caller, environment: Environment) -> None:
    if not access.may_change(caller, environment):
        raise Forbidden("environment_not_yours", f"Only {environment.created_by} and staff may change {environment}.")


def _problem(job: Execution) -> str:
    step = job.steps.first()
    if job.ending is None:
        return "The Runner has no record of how the build ended. The machine may have restarted."
    if job.ending["reason"] == "cancelled":
        return "It was cancelled."
    if step is None:
        return f"The Runner could not run it: {job.ending['message']}"
    printed = logs.stored(step.stdout_id).strip()
    first_error = re.search(r"^(error|critical)\b", printed, re.MULTILINE | re.IGNORECASE)
    printed = printed[first_error.start() if first_error else 0 :][-PROBLEM_CHARACTERS:]
    return "" if step.exit_code == 0 else printed or f"It exited with {step.exit_code}."


def _prune(environment: Environment) -> None:
    """The revision before the current one stays, for work that chose it a moment ago."""
    newest = list(environment.revisions.filter(state=Revision.State.READY).values_list("id", flat=True)[:2])
    old = environment.revisions.filter(on_disk=True).exclude(state=Revision.State.BUILDING)
    for revision in old.exclude(pk__in=[*newest, *pins.in_use()]):
        transport.connect(environment.runner).erase(revision.prefix)
        Revision.objects.filter(pk=revision.pk).update(on_disk=False)


def _folder(environment: Environment) -> str:
    return f"{wire.environments_path(transport.machine(environment.runner)['data_dir'])}/envs/{environment.id}"
