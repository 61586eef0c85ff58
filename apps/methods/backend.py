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
    template: ClassVar[str]  # the method's part of the scope's page
    dossier_template: ClassVar[str] = ""  # what a person reads before granting, if it asks for authorisations
    draws_charts: ClassVar[bool] = False
    departures: ClassVar[tuple[str, ...]] = ()  # how we differ from the method, for a scope's report

    def survey(self, scope: Scope) -> dict[str, Any]:
        """Facts to add to a new scope's `surroundings`. Called before it is saved, outside any transaction."""
        return {}

    def prepare(self, call: Call) -> None:
        """Store a new scope's first records, in the transaction that creates it."""

    def capabilities(self, call: Call) -> Document:
        raise NotImplementedError

    def obstacle(self, scope: Scope) -> tuple[str, str] | None:
        """An error code and message if the scope cannot run at all as configured, else None."""
        return None

    def state(self, call: Call) -> Document:
        """The method's part of get_state's reply. Its size must be bounded."""
        raise NotImplementedError

    def watch(self, job: Job, execution: Execution) -> None:
        """Check on a serving stage. Called every few seconds while it is live. The scope is not locked."""

    def attend(self, job: Job, lease: Lease) -> bool:
        """Poll the work that follows a job's stages, and return whether it is over. Called outside any transaction."""
        return True

    def conclude(self, call: Call, job: Job, stages: list[StageResult]) -> Conclusion:
        """The result of a job whose stages all exited with 0. The scope is locked. Raises jobs.Unusable."""
        raise NotImplementedError

    def job_ended(self, call: Call, job: Job, conclusion: Conclusion | None) -> None:
        """Called once a job's receipt is stored, however the job ended. The scope is locked."""

    def page(self, scope: Scope) -> dict[str, Any]:
        return {}

    def dossier(self, authorization: Authorization) -> dict[str, Any]:
        return {}


def of(scope: Scope) -> Backend:
    backend: Backend = import_string(f"apps.methods.{scope.contract.backend}")()
    return backend
