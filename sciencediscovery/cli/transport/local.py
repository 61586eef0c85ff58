"""The lab in this machine's data directory. With no server up, this process does the workers' part too."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from apps.accounts.users import console_caller
from apps.api.calls import Call, Page, perform
from apps.api.declare import operation_of
from apps.errors import NotFound
from apps.ledger import waiting
from sciencediscovery.cli import output
from sciencediscovery.cli.transport.base import Progress, Reply, Request, Transport
from sciencediscovery.cli.transport.links import LINK

# After these, a server would at once ask the platform again.
NEWS_FOLLOWS = ("cancel_experiment", "register_own_experiment")


class LocalTransport(Transport):
    def __init__(self) -> None:
        self.caller = console_caller()

    def call(self, request: Request) -> Reply:
        result = self._perform(request)
        if isinstance(result, Page):
            rows = [row.plain() for row in result.documents(result.rows[: request.max_rows])]
            return {"count": result.count(), request.operation.collection: rows}
        if request.operation.name in NEWS_FOLLOWS:
            from apps.api.operations.experiments import GetExperiment

            return self.call(Request(operation_of(GetExperiment), {"experiment": result.experiment.id}, {}))
        return result.plain() if result else {}

    def download(self, request: Request) -> Iterator[bytes]:
        yield from self._perform(request).chunks

    def campaign_in(self, directory: Path) -> str:
        from apps.campaigns.access import campaign_in

        if (directory / LINK).exists():
            message = f"That campaign is on the server that {directory / LINK} names. Set SCIENCEDISCOVERY_URL."
            raise NotFound("campaign_not_found", message)
        return campaign_in(self.caller, directory).id

    def campaign_of_repo(self, folder: Path) -> str | None:
        from apps.campaigns.access import campaign_of_repo

        return campaign.id if (campaign := campaign_of_repo(self.caller, folder)) else None

    def has_server(self) -> bool:
        from apps.runners.running import supervisor

        return supervisor.is_running()

    def drive(self, attempt_id: str, progress: Progress | None) -> None:
        from apps.campaigns import status
        from apps.campaigns.attempts.waiting import see_through
        from apps.campaigns.models import Attempt

        attempt = (row := Attempt.objects.filter(pk=attempt_id).select_related("campaign")).get()
        if progress and output.wants_json():  # nobody sees the progress, so it is not worth its queries
            see_through(attempt)
        elif progress:
            see_through(attempt, lambda: progress(f"{attempt}. {status.pending_of(row.get()).progress}"))
        elif not self.has_server():
            command = [sys.executable, "-P", "-m", "sciencediscovery", "campaign", "status", "--wait"]
            quiet: dict[str, Any] = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
            command += ["--id", attempt.campaign_id, "--attempt-id", attempt_id]
            driver = subprocess.Popen(command, start_new_session=True, **quiet)
            # Until it has taken over, the status would rightly say that nothing drives the attempt.
            untaken = row.filter(verdict="", lease_holder="")
            while driver.poll() is None and untaken.exists():
                time.sleep(0.05)

    def keep_private(self, campaign_id: str, export: Path) -> None:
        from apps.campaigns.access import get_campaign
        from apps.projects.storage import private_paths

        private_paths.add_output(export, get_campaign(self.caller, campaign_id).stream)

    def _perform(self, request: Request) -> Any:
        operation = request.operation
        call = Call(operation.arguments, self.caller, request.arguments, operation.flag, request.wait_seconds)
        call.file, call.progress = request.file, request.progress
        if (work := _work_of_a_server(request)) is None:
            return perform(call, request.ids)

        def stand_in() -> None:
            if not self.has_server():
                work(request)

        stand_in()
        if self.has_server():
            return perform(call, request.ids)
        with waiting.standing_in(stand_in):
            return perform(call, request.ids)


def _work_of_a_server(request: Request) -> Callable[[Request], None] | None:
    """What a server would have done by now, of all that the reply depends on."""
    operation = request.operation
    if operation.name == "wait" or operation.arguments.__module__.endswith(".sweeps"):
        return _advance_sweeps
    if operation.arguments.__module__.endswith((".experiments", ".provenance")):
        return _watch_experiments
    if "/environments" in operation.route:
        return _settle_builds
    work = {"get_campaign": _write_folder, "get_sync": _carry_out_sync}
    return (work | dict.fromkeys(["search_library", "deliver_knowledge"], _embed)).get(operation.name)


def _write_folder(request: Request) -> None:
    from apps.campaigns import status
    from apps.campaigns.models import Campaign

    for campaign in Campaign.objects.filter(pk=request.ids["campaign"], folder_due_at__isnull=False):
        status.write_folder(campaign)


def _watch_experiments(request: Request) -> None:
    from apps.experiments.lifecycle import watch

    watch.stand_in()


def _advance_sweeps(request: Request) -> None:
    from apps.sweeps.lifecycle import advance

    _watch_experiments(request)
    advance.stand_in()


def _settle_builds(request: Request) -> None:
    from apps.runners import access
    from apps.runners.conda import revisions

    revisions.catch_up(access.usable_runner(console_caller(), request.ids["runner"]))


def _carry_out_sync(request: Request) -> None:
    from apps.projects.storage import sync

    sync.carry_out(request.ids["sync"])


def _embed(request: Request) -> None:
    from apps.campaigns.access import get_campaign
    from apps.knowledge import embedding, library
    from apps.projects.access import get_project

    campaign = get_campaign(console_caller(), request.ids["campaign"]) if "campaign" in request.ids else None
    if dict(request.arguments)["relevance_method"] == "lexical" or (campaign and not campaign.plan.knowledge):
        return
    project = campaign.session.project if campaign else get_project(console_caller(), request.ids["project"])
    if library.documents_of(project).exists():  # which also shelves the handbook
        with output.progress() as progress:
            embedding.catch_up(lambda document: progress(f"Embedding {document}"))
