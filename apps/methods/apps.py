from django.apps import AppConfig


class MethodsConfig(AppConfig):
    name = "apps.methods"

    def ready(self) -> None:
        from apps.methods.models import revisions_in_use
        from apps.runners import executions, pins

        executions.on_change("mjb", _wake)
        pins.pinned_by(revisions_in_use)


def _wake(job_id: str) -> None:
    from apps.methods import running  # not at start-up, which every CLI command pays for

    running.wake(job_id)
