"""The one long-lived process of a lab. It watches live Executions, so that no worker has to wait for one."""

import logging
import threading

from django.db import DatabaseError, InterfaceError, connections

from apps.ledger import leases
from apps.ledger.models import Duty
from apps.runners import executions
from apps.runners.models import Execution

DUTY = "supervisor"
PERIOD_SECONDS = 0.2

logger = logging.getLogger(__name__)


def is_running() -> bool:
    duty = Duty.objects.filter(name=DUTY).first()
    return duty is not None and leases.is_held(duty)


def watch_once() -> None:
    for execution in Execution.objects.filter(state__in=Execution.LIVE).defer("block"):
        try:
            executions.collect(execution)
        except OSError as error:  # one unreadable Execution must not starve the rest
            logger.warning("Could not collect %s: %s", execution.id, error)


def run(stop: threading.Event) -> None:
    """A second supervisor stands by, and takes over when the first one's lease ends."""
    while not stop.is_set():
        try:
            Duty.objects.get_or_create(name=DUTY)
            with leases.hold(Duty.objects.filter(name=DUTY)) as lease:
                while lease and lease.row.exists() and not stop.wait(PERIOD_SECONDS):
                    watch_once()
        except (DatabaseError, InterfaceError) as error:
            logger.warning("The database is not answering: %s", error)
            connections.close_all()
        stop.wait(1)
