"""The lab in this machine's data directory. With no server up, this process does the workers' part too."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from apps.accounts.users import console_caller
from apps.campaigns import access, folder, status
from apps.campaigns.arguments import (
    AutoArguments,
    FinalArguments,
    KnowledgeArguments,
    ResumeArguments,
    RoundArguments,
    RunArguments,
    ScaffoldArguments,
    StartArguments,
)
from apps.campaigns.models import Attempt, Campaign
from apps.errors import NotFound
from apps.projects import private_paths
from apps.runners import supervise
from sciencediscovery.cli.lab import LINK, Progress, Reply, Which


class LocalLab:
    def __init__(self) -> None:
        self.caller = console_caller()

    def scaffold(self, arguments: ScaffoldArguments) -> Reply:
        from apps.campaigns.scaffold import scaffold

        return scaffold(self.caller, arguments).plain()

    def start(self, arguments: StartArguments) -> Reply:
        from apps.campaigns.start import start

        return status.report(start(self.caller, arguments)).plain()

    def check(self, which: Which, wait: Progress | None) -> Reply:
        from apps.campaigns.submit import submit_check

        return self._follow(submit_check(self.caller, self._find(which)), wait)

    def round(self, which: Which, arguments: RoundArguments, wait: Progress | None) -> Reply:
        from apps.campaigns.submit import submit_round

        return self._follow(submit_round(self.caller, self._find(which), arguments), wait)

    def final(self, which: Which, arguments: FinalArguments, wait: Progress | None) -> Reply:
        from apps.campaigns.submit import submit_final

        return self._follow(submit_final(self.caller, self._find(which), arguments), wait)

    def status(self, which: Which, wait: Progress | None) -> Reply:
        campaign = self._find(which)
        status.write_folder(campaign)
        attempt = campaign.pending() if wait else None
        return self._follow(attempt, wait) if attempt else status.report(campaign, to=self.caller).plain()

    def recover(self, which: Which) -> Reply:
        from apps.campaigns.resume import recover

        campaign = self._find(which)
        recover(self.caller, campaign)
        # A block outlives whoever started it. Its records are worth the wait.
        while (document := status.report(campaign, to=self.caller)).next_action == "recover":
            time.sleep(0.5)
            recover(self.caller, campaign)
        return document.plain()

    def resume(self, which: Which, arguments: ResumeArguments) -> Reply:
        from apps.campaigns.resume import resume

        return resume(self.caller, self._find(which), arguments).plain()

    def knowledge(self, which: Which, arguments: KnowledgeArguments) -> Reply:
        from apps.campaigns.consult import deliver
        from sciencediscovery.cli.local_library import embed_without_server

        campaign = self._find(which)
        if campaign.plan.knowledge and arguments.relevance_method != "lexical":
            embed_without_server(campaign.session.project)
        return deliver(self.caller, campaign, arguments).plain()

    def campaigns(self, session: str | None, state: str | None) -> Reply:
        rows = [status.listed(row).plain() for row in access.find_campaigns(self.caller, session, state)]
        return {"count": len(rows), "campaigns": rows}

    def report(self, directory: Path) -> str:
        from apps.campaigns import report

        directory = directory.resolve()
        known = Campaign.objects.filter(pk=folder.campaign_id_in(directory), directory=str(directory)).first()
        return report.render(report.story_in(directory, known))

    def auto(self, which: Which, arguments: AutoArguments) -> Reply:
        from apps.campaigns.autopilot import engage

        campaign = self._find(which)
        engage(self.caller, campaign, arguments)
        return status.report(campaign).plain()

    def export(self, which: Which) -> Reply:
        from apps.campaigns import export

        return export.described(self._find(which)).plain()

    def download(self, which: Which, what: Literal["patch", "evidence"]) -> Iterator[bytes]:
        from apps.campaigns import export

        campaign = self._find(which)
        return iter([export.patch(campaign)]) if what == "patch" else export.archive(campaign)[1]

    def keep_private(self, which: Which, export: Path) -> None:
        private_paths.add_output(export, self._find(which).stream)

    def run(self, arguments: RunArguments, wait: Progress | None) -> Reply:
        from apps.campaigns.compare import compare

        return self.follow_run(compare(self.caller, arguments), wait)

    def run_status(self, run_id: str, wait: Progress | None = None) -> Reply:
        from apps.campaigns.compare import describe

        if wait and (attempt := access.get_run(self.caller, run_id).pending()):
            self._follow(attempt, wait)
        return describe(access.get_run(self.caller, run_id)).plain()

    def follow_run(self, attempt: Attempt, wait: Progress | None) -> Reply:
        self._follow(attempt, wait)
        return self.run_status(attempt.campaign_id)

    def is_up(self) -> bool:
        return supervise.is_running()

    def _find(self, which: Which) -> Campaign:
        if which.directory and (which.directory / LINK).exists():
            message = f"That campaign is on the server that {which.directory / LINK} names. Set SCIENCEDISCOVERY_URL."
            raise NotFound("campaign_not_found", message)
        if which.directory:
            return access.campaign_in(self.caller, which.directory)
        return access.get_campaign(self.caller, str(which.id))

    def _follow(self, attempt: Attempt, wait: Progress | None) -> Reply:
        from apps.campaigns import waiting

        if wait:
            waiting.see_through(attempt.id, lambda: wait(lambda: f"{attempt}. {status.pending_of(attempt).progress}"))
        elif not attempt.verdict and not supervise.is_running():
            self._drive_in_background(attempt)
        return status.report(attempt.campaign, attempt, to=self.caller).plain()

    def _drive_in_background(self, attempt: Attempt) -> None:
        driver = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                "sciencediscovery",
                "campaign",
                "status",
                "--wait",
                "--id",
                attempt.campaign_id,
            ],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        # Until it has taken over, the status would rightly say that nothing drives the attempt.
        untaken = Attempt.objects.filter(pk=attempt.pk, verdict="", lease_holder="")
        while driver.poll() is None and untaken.exists():
            time.sleep(0.05)
