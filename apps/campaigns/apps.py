from django.apps import AppConfig


class CampaignsConfig(AppConfig):
    name = "apps.campaigns"

    def ready(self) -> None:
        from apps.agents import kinds
        from apps.campaigns.models import folders_elsewhere
        from apps.runners import executions, isolation

        executions.on_end("att", _wake)
        kinds.on_check("att", "apps.campaigns.awaitable.progress")
        isolation.keep_from_agents(folders_elsewhere)


def _wake(attempt_id: str) -> None:
    from apps.campaigns import advance  # not at start-up, which every CLI command pays for

    advance.wake(attempt_id)
