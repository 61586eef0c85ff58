"""The one long-lived process of a lab. It watches live Executions, so that no worker has to wait for one."""

import logging
import threading
import time

from django.db import InterfaceError, OperationalError, connections
from django.utils.module_loading import import_string

from apps.ledger import leases
from apps.ledger.models import Duty
from apps.runners import executions
from apps.runners.models import Execution

DUTY = "supervisor"
PERIOD_SECONDS = 0.2
BACK_OFF_SECONDS = 30

logger = logging.getLogger(__name__)
_left_alone_until: dict[str, float] = {}
_other_duties: list[tuple[str, str]] = []


def also(step: str, *, on_leaving: str) -> None:
    """Have the supervisor call a function in each round. They are named, since only its process should import them."""
    _other_duties.append((step, on_leaving))


def is_running() -> bool:
    duty = Duty.objects.filter(name=DUTY).first()
    return duty is not None and leases.is_held(duty)


def watch_once() -> None:
    for execution in Execution.objects.filter(state__in=Execution.LIVE).defer("block"):
        if _left_alone_until.get(execution.id, 0) > time.monotonic():
            continue
        try:
            executions.collect(execution)
        except (OperationalError, InterfaceError):
            raise
        except Exception as error:  # one bad row must not jam the loop; its owner's sweep deals with it
            logger.warning("Could not collect %s: %r", execution.id, error)
            _left_alone_until[execution.id] = time.monotonic() + BACK_OFF_SECONDS


def run(stop: threading.Event) -> None:
    """A second supervisor stands by, and takes over when the first one's lease ends."""
    while not stop.is_set():
        try:
            Duty.objects.get_or_create(name=DUTY)
            with leases.hold(Duty.objects.filter(name=DUTY)) as lease:
                while lease and lease.row.exists() and not stop.wait(PERIOD_SECONDS):
                    watch_once()
                    for step, _ in _other_duties:
                        import_string(step)()
        except (OperationalError, InterfaceError) as error:
            logger.warning("The database is not answering: %s", error)
            connections.close_all()
        for _, on_leaving in _other_duties:
            import_string(on_leaving)()
        stop.wait(1)
