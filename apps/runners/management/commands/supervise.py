import signal
import threading
from typing import Any

from django.core.management.base import BaseCommand

from apps.runners.machines import local_host
from apps.runners.running import supervisor


class Command(BaseCommand):
    help = "Watch live Executions until stopped."
    requires_system_checks = []

    def handle(self, *args: Any, **options: Any) -> None:
        stop = threading.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
        with local_host.serving():
            supervisor.run(stop)
