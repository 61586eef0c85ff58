"""What a method adds to the common operations, to its jobs' receipts and to its page."""

from typing import Any, ClassVar

from django.utils.module_loading import import_string

from apps.ledger.leases import Lease
from apps.methods.execution.jobs import Conclusion, StageResult
from apps.methods.models import Authorization, Job, Scope
from apps.methods.protocol.call import Call
from apps.runners.models import Execution
from apps.schemas import Document


class Backend:
    template: ClassVar[str]  # its part of the scope's page
    dossier_template: ClassVar[str] = ""  # what a person reads before granting, if it asks for authorisations
    draws_charts: ClassVar[bool] = False
    departures: ClassVar[tuple[str, ...]] = ()  # from the method, which a scope's report must note

    def survey(self, scope: Scope) -> dict[str, Any]:
        """Before the scope is made, and outside any transaction. What it finds joins the scope's surroundings."""
        return {}

    def prepare(self, call: Call) -> None:
        """In the transaction that makes the scope."""

    def capabilities(self, call: Call) -> Document:
        raise NotImplementedError

    def obstacle(self, scope: Scope) -> tuple[str, str] | None:
        """The code and the message, if the scope as it is declared cannot be run at all."""
        return None

    def state(self, call: Call) -> Document:
        """Of a bounded size."""
        raise NotImplementedError

    def watch(self, job: Job, execution: Execution) -> None:
        """Every few seconds while a stage that serves is live. The scope is not locked."""

    def attend(self, job: Job, lease: Lease) -> bool:
        """Move on what follows a job's stages, outside any transaction. Asked every few seconds until that is over."""
        return True

    def conclude(self, call: Call, job: Job, stages: list[StageResult]) -> Conclusion:
        """What a job whose stages all exited with 0 has shown. The scope is locked. Raises jobs.Unusable."""
        raise NotImplementedError

    def job_ended(self, call: Call, job: Job, conclusion: Conclusion | None) -> None:
        """After its receipt is stored, however it ended. The scope is locked."""

    def page(self, scope: Scope) -> dict[str, Any]:
        return {}

    def dossier(self, authorization: Authorization) -> dict[str, Any]:
        return {}


def of(scope: Scope) -> Backend:
    backend: Backend = import_string(f"apps.methods.{scope.contract.backend}")()
    return backend
