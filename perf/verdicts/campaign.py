"""Real campaigns on the local Runner, driven in this process."""

import itertools
import math
import sys

from apps.accounts.users import console_caller
from apps.campaigns import status
from apps.campaigns.arguments import FinalArguments, RoundArguments, StartArguments
from apps.campaigns.attempts import submit, waiting
from apps.campaigns.models import Campaign
from apps.campaigns.schemas import Observation
from apps.campaigns.setup import start
from apps.ledger import evidence
from tests import sample

_numbers = itertools.count()


class Trial:
    def __init__(self, folder, baseline, **settings):
        """`baseline` is a folder, or else the text of each file."""
        self.caller, self.repo = console_caller(), _as_folder(folder, baseline)
        given = {"repo": str(self.repo), "include": ["."], "quality_command": "true", "python": sys.executable}
        self.id = start.start(self.caller, StartArguments.parse(given | settings)).id
        self.folder = folder

    def round(self, candidate):
        arguments = RoundArguments(candidate=str(_as_folder(self.folder, candidate)))
        return self._judged(submit.submit_round(self.caller, Campaign.objects.get(pk=self.id), arguments))

    def final(self):
        arguments = FinalArguments(reason="Done")
        return self._judged(submit.submit_final(self.caller, Campaign.objects.get(pk=self.id), arguments))

    def _judged(self, attempt):
        waiting.see_through(attempt.id, lambda: None)
        assessment = status.report(attempt.campaign, attempt).assessment
        assert assessment.verdict != "INCONCLUSIVE", assessment.message
        return Observation.model_validate_json(evidence.read(assessment.evidence.sha256)).judgement


def log_ratios(pairs):
    return [math.log(pair.baseline / pair.candidate) for pair in pairs]


def _as_folder(parent, files):
    if not isinstance(files, dict):
        return files
    sample.write(folder := parent / f"code-{next(_numbers)}", files)
    return folder
