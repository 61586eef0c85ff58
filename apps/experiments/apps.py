from django.apps import AppConfig


class ExperimentsConfig(AppConfig):
    name = "apps.experiments"

    def ready(self) -> None:
        from apps.agents import kinds
        from apps.runners import executions

        executions.on_change("res", _wake)
        kinds.on_check("exp", "apps.experiments.settle.progress")


def _wake(resource_id: str) -> None:
    from apps.experiments import watch  # not at start-up, which every CLI command pays for

    watch.wake(resource_id)
