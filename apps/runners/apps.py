import functools

from django.apps import AppConfig


class RunnersConfig(AppConfig):
    name = "apps.runners"

    def ready(self) -> None:
        from apps.ledger import hints
        from apps.runners import executions

        executions.on_end("rev", functools.partial(hints.nudge, "runners.settle"))
