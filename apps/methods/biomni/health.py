"""A read-only health check of a deployment's process, through its Runner."""

from typing import Annotated, NamedTuple

from django.utils import timezone
from pydantic import StringConstraints, ValidationError

from apps.methods.biomni.records import Deployment, DeploymentState
from apps.methods.execution.jobs import RESULT
from apps.runners import transport
from apps.runners.machines.health import Unreachable
from apps.runners.models import Execution
from apps.schemas import Document, Line

REPORT_BYTES = 2**16
ENDINGS: dict[str, tuple[DeploymentState, str]] = {
    "cancelled": ("stopped", "An operator cancelled its job."),
    "timed_out": ("expired", "It reached the time limit of the recipe's serve command."),
}


class Announcement(Document):
    """What the serve command writes to {result} once it is ready."""

    loaded_hash: Annotated[str, StringConstraints(pattern="^[0-9a-fA-F]{64}$", to_lower=True)]
    address: Line | None = None


class Health(NamedTuple):
    state: DeploymentState
    problem: str | None = None
    loaded_hash: str | None = None
    address: str | None = None


def probe(deployment: Deployment, execution: Execution | None, ready_seconds: float) -> Health:
    """Check a deployment whose recorded state is starting or serving."""
    if execution is None:
        return Health("starting")
    try:
        runner = transport.connect(execution.runner)
        said = runner.peek(f"{execution.block['cwd']}/{RESULT}", REPORT_BYTES)
        status = runner.status(execution.id)
    except (Unreachable, OSError) as error:
        return Health("unknown", f"Its Runner cannot be asked: {error}")
    if status["state"] in ("ended", "lost"):
        return after_exit(status["ending"]["reason"] if status["ending"] else "")
    try:
        announced = Announcement.model_validate_json(said["text"])
    except ValidationError:  # the file may be half written
        if deployment.state == "serving":
            return Health("unknown", "Its process lives, but no longer says what it has loaded.")
        if (timezone.now() - execution.created_at).total_seconds() > ready_seconds:
            return Health("failed", f"It wrote no valid loadedHash to its result file within {ready_seconds:g} s.")
        return Health("starting")
    if announced.loaded_hash != deployment.policy_hash:
        return Health("failed", "It has loaded other bytes than it was given.", announced.loaded_hash)
    return Health("serving", None, announced.loaded_hash, announced.address)


def after_exit(reason: str) -> Health:
    """A deployment's state once its Execution has ended for this reason."""
    return Health(*ENDINGS.get(reason, ("failed", "Its process has ended by itself, or was killed.")))
