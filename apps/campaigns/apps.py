from django.apps import AppConfig


class CampaignsConfig(AppConfig):
    name = "apps.campaigns"

    def ready(self) -> None:
        from apps.runners import executions

        executions.on_end("att", _wake)


def _wake(attempt_id: str) -> None:
    from apps.campaigns import advance  # not at start-up, which every CLI command pays for

    advance.wake(attempt_id)
