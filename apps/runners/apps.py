import functools

from django.apps import AppConfig


class RunnersConfig(AppConfig):
    name = "apps.runners"

    def ready(self) -> None:
        from apps.ledger import queue
        from apps.runners import executions

        executions.on_end("rev", functools.partial(queue.enqueue, "runners.settle"))
