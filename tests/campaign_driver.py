"""Drives a campaign on the sample project in this process, with the real Runner."""

from unittest import mock

from apps.campaigns import status
from apps.campaigns.arguments import CheckArguments, FinalArguments, ResumeArguments, RoundArguments, StartArguments
from apps.campaigns.attempts import advance, resume, submit
from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.setup import start
from apps.runners.models import Step
from sciencediscovery.tasks import WORK
from tests import sample


class CampaignDriver:
    def __init__(self, folder, caller):
        self.folder, self.caller = folder, caller
        self.repo, self.protocol, self.directory = folder / "repo", folder / "protocol", folder / "campaign"
        sample.write(folder, sample.files())

    @property
    def campaign(self):
        return Campaign.objects.get(pk=self.id)

    def arguments(self, **changes):
        """One pair and no warm-up, unless the test is about sampling. None leaves a setting out."""
        paths = {"directory": str(self.directory), "repo": str(self.repo), "protocol": str(self.protocol)}
        given = {**sample.SETTINGS, **paths, "repetitions": 1, "warmups": 0, **changes}
        return {name: value for name, value in given.items() if value is not None}

    def start(self, **changes):
        self.id = start.start(self.caller, StartArguments.parse(self.arguments(**changes))).id
        return self

    def edit(self, *args, **kwargs):
        (self.repo / "solver.py").write_text(sample.solver(*args, **kwargs))
        return self

    def submit(self, **arguments):
        """It is measured even if its files have been before, unless the test says otherwise."""
        return submit.submit_round(self.caller, self.campaign, RoundArguments.parse({"again": True, **arguments}))

    def round(self, **arguments):
        return self.finish(self.submit(**arguments))

    def final(self, **arguments):
        arguments = FinalArguments.parse({"reason": "done", **arguments})
        return self.finish(submit.submit_final(self.caller, self.campaign, arguments))

    def check(self):
        return self.finish(submit.submit_check(self.caller, self.campaign, CheckArguments()))

    def resume(self, **arguments):
        resume.resume(self.caller, self.campaign, ResumeArguments.parse({"reason": "mended", **arguments}))
        return self.status()

    def advance(self, attempt):
        advance.advance(attempt.id)

    def finish(self, attempt):
        """What a worker would do, each time that the reconciler called it."""
        sample.eventually(lambda: self.advance(attempt) or Attempt.objects.get(pk=attempt.id).verdict, 300)
        return status.report(self.campaign, attempt)

    def reconcile(self):
        """The scan for folders that are due, and the worker that it hands them to."""
        with mock.patch("apps.ledger.queue.enqueue", lambda task, row: WORK[task](row)):
            status.scan()

    def status(self):
        return status.report(self.campaign)

    def steps(self, reply):
        return list(Step.objects.filter(execution__owner=reply.attempt_id))


def outcome(reply):
    return reply.assessment.verdict, reply.assessment.reason
