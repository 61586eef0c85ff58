"""Waiting for work of any kind."""

from pydantic import Field

from apps.api.declare import operation
from apps.schemas import Arguments, Line


@operation("POST wait", role="user", read_only=True)
class Wait(Arguments):
    """Wait for any mix of experiments, sweeps, campaign attempts and Tasks."""

    ids: list[Line] = Field(min_length=1, max_length=10_000)
    any: bool = Field(False, description="Return when one has ended, and not when all have.")
    wait_seconds: float = Field(20, ge=0, description="At most 20.")
