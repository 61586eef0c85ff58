"""Create, change and delete managed environments. A change is a new revision, built by a job on the Runner."""

from collections.abc import Callable

from django.db import IntegrityError, transaction

from apps.accounts.users import Caller
from apps.errors import Conflict, Forbidden
from apps.ledger import events
from apps.runners import access, transport
from apps.runners.arguments import NewEnvironment, PackageChange, Sources
from apps.runners.conda import micromamba, revisions
from apps.runners.conda.recipes import INHERITED, Commands, Recipe
from apps.runners.daemon import wire
from apps.runners.models import LAB, Environment, Execution, PackageSources, Revision
from apps.runners.running import executions, isolation, pins


def sources() -> Sources:
    stored = PackageSources.objects.values("conda_channels", "pip_index_url").first()
    return Sources.model_validate(stored or {})


@transaction.atomic
def set_sources(caller: Caller, given: Sources) -> None:
    access.require_human_staff(caller, "set the package sources")
    PackageSources.objects.update_or_create(pk=1, defaults=given.plain())
    events.append(LAB, LAB, "sources.changed", caller, **given.plain())


def create(caller: Caller, runner: str, given: NewEnvironment) -> Revision:
    """Create an environment, or build again one of that name whose builds have all failed."""
    failed = access.environments_on(runner).filter(name__iexact=given.name, current=None, language=given.language)
    environment = failed.first() or Environment(
        runner=runner, name=given.name, language=given.language, created_by=caller.user
    )
    _require_change(caller, environment)
    return _build(
        caller, environment, Revision.Action.CREATE, given, lambda recipe: recipe.create(given.version, given)
    )


def install(caller: Caller, environment: Environment, given: PackageChange) -> Revision:
    _require_change(caller, environment)
    before = current_of(environment).packages
    return _build(caller, environment, Revision.Action.INSTALL, given, lambda recipe: recipe.install(before, given))


def uninstall(caller: Caller, environment: Environment, given: PackageChange) -> Revision:
    _require_change(caller, environment)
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
    transport.connect(environment.runner)
    revisions.catch_up(environment.runner)
    with transaction.atomic():
        _lock_idle(environment)
        if environment.revisions.filter(pk__in=pins.in_use()).exists():
            raise Conflict(
                "environment_in_use",
                f"Running work or an unfinished campaign uses {environment}. Let it end, or archive its Session.",
            )
        Environment.objects.filter(pk=environment.pk).update(deleted=True)
        events.append(LAB, environment.id, "environment.deleted", caller, name=environment.name)
    revisions.tidy(environment.runner)


@transaction.atomic
def write_off(runner: str) -> list[str]:
    """Mark the environments of a Runner that lost its files as unbuilt. Their revisions still list the packages."""
    gone = list(access.environments_on(runner))
    for environment in gone:
        Environment.objects.filter(pk=environment.pk).update(current=None)
        environment.revisions.update(on_disk=False)
        events.append(LAB, environment.id, "environment.lost", name=environment.name)
    return [environment.name for environment in gone]


def current_of(environment: Environment) -> Revision:
    if environment.current is None:
        raise Conflict("environment_not_ready", f"{environment} has not been built yet. See how its creation went.")
    return environment.current


def _build(
    caller: Caller, environment: Environment, action: str, given: PackageChange, how: Callable[[Recipe], Commands]
) -> Revision:
    sandboxed = isolation.admit(caller, environment.runner)
    micromamba.provide(environment.runner)
    root = transport.environments_root(environment.runner)
    with transaction.atomic():
        if environment._state.adding:
            _store(environment)
        _lock_idle(environment)
        number = environment.revisions.count() + 1
        folder = revisions.folder_of(environment)
        prefix = f"{folder}/r{number}/env"  # in a folder of its own, which is all that the build may write to
        revision = environment.revisions.create(
            number=number, action=action, asked=given.packages, prefix=prefix, created_by=caller.user
        )
        recipe = Recipe(root, folder, prefix, environment.language, sources())
        *before, last = how(recipe)
        job = wire.Job(
            before=before,
            argv=last["argv"],
            writes=last["writes"],
            cwd=recipe.folders[0],
            folders=recipe.folders,
            env=isolation.clean_environment(environment.runner) | recipe.variables | {"PYTHONUNBUFFERED": "1"},
            inherit=INHERITED,
            sandbox=isolation.sandbox(environment.runner, [f"{root}/bin", *recipe.mirrors]) if sandboxed else None,
        )
        executions.create(
            revision.id, job, runner=environment.runner, owner=revision.id, stream=LAB, subject=environment.id
        )
        events.append(LAB, environment.id, "environment.building", caller, action=action, packages=given.packages)
    revisions.settle(revision.id)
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
