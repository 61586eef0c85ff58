"""See a revision's build to its end, and remove from a Runner what is no longer needed."""

import contextlib
import re

from django.db import transaction

from apps.errors import NotFound, Refusal
from apps.ledger import events, queue, waiting
from apps.runners import access, transport
from apps.runners.conda import recipes
from apps.runners.daemon import wire
from apps.runners.machines.health import Unreachable
from apps.runners.models import LAB, Environment, Execution, Revision
from apps.runners.running import executions, logs, pins
from apps.schemas import storable

PROBLEM_CHARACTERS = 1500


def folder_of(environment: Environment) -> str:
    return f"{transport.environments_root(environment.runner)}/envs/{environment.id}"


def wait_briefly(revision: Revision, seconds: float) -> Revision:
    """Wait up to `seconds` for a build. It settles the build itself, so it needs no worker."""

    def is_settled() -> bool:
        settle(revision.id)
        revision.refresh_from_db()
        return revision.state != Revision.State.BUILDING

    waiting.until(is_settled, seconds, [revision.environment_id])
    return revision


def settle(revision_id: str) -> None:
    """Once a build's job has ended, record its packages and make it the current revision. Safe to call at any time."""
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
        problem = problem or _unasked_removals(revision, packages)
        state = Revision.State.FAILED if problem else Revision.State.READY
        with transaction.atomic():
            building = Revision.objects.filter(pk=revision.pk, state=Revision.State.BUILDING)
            if not building.update(state=state, problem=storable(problem), packages=[] if problem else packages):
                return
            if not problem:
                Environment.objects.filter(pk=environment.pk).update(current=revision)
            events.append(LAB, environment.id, f"environment.{state}", revision=revision.number)
        tidy(environment.runner)


def scan() -> None:
    queue.enqueue_due("runners.settle", Revision.objects.filter(state=Revision.State.BUILDING))


def catch_up(runner: str) -> None:
    """Settle a Runner's builds in this process, in case no server is up to do it."""
    for revision in Revision.objects.filter(environment__runner=runner, state=Revision.State.BUILDING):
        settle(revision.id)


def tidy(runner: str) -> None:
    """Delete the files of deleted environments and of old revisions. What fails is tried again next time."""
    with contextlib.suppress(OSError, Refusal):
        for environment in Environment.objects.filter(runner=runner, revisions__on_disk=True).distinct():
            if environment.deleted:
                _erase(environment)
            else:
                _prune(environment)


def _erase(environment: Environment) -> None:
    there = transport.connect(environment.runner)
    there.erase(folder_of(environment))
    environment.revisions.update(on_disk=False)
    if not access.environments_on(environment.runner).exists():
        there.erase(f"{transport.environments_root(environment.runner)}/{recipes.CACHE}")


def _prune(environment: Environment) -> None:
    """Delete unused revisions. The one before the current one stays, for work that chose it a moment ago."""
    on_disk = list(environment.revisions.filter(on_disk=True).exclude(state=Revision.State.BUILDING).defer("packages"))
    newest = [revision for revision in on_disk if revision.state == Revision.State.READY][:2]
    for revision in on_disk:
        if revision not in newest and revision.id not in pins.in_use():
            transport.connect(environment.runner).erase(revision.prefix.rpartition("/")[0])
            Revision.objects.filter(pk=revision.pk).update(on_disk=False)


def _unasked_removals(revision: Revision, packages: list[wire.Package]) -> str:
    before, language = revision.environment.current, revision.environment.language
    if revision.action != Revision.Action.UNINSTALL or before is None:
        return ""
    others = recipes.removed_unasked(before.packages, packages, revision.asked, language)
    return f"That would also remove what needs it: {', '.join(others)}. To go ahead, name those too." if others else ""


def _problem(job: Execution) -> str:
    step = job.steps.first()
    if job.ending is None:
        return "The Runner has no record of how the build ended. The machine may have restarted, or left the catalog."
    if job.ending["reason"] == "cancelled":
        return "It was cancelled."
    if step is None:
        return f"The Runner could not run it: {job.ending['message']}"
    printed = logs.stored(step.stdout_id).strip()
    first_error = re.search(r"^(error|critical)\b", printed, re.MULTILINE | re.IGNORECASE)
    printed = printed[first_error.start() if first_error else 0 :][-PROBLEM_CHARACTERS:]
    return "" if step.exit_code == 0 else printed or f"It exited with {step.exit_code}."
