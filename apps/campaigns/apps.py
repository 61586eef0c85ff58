from django.apps import AppConfig


class CampaignsConfig(AppConfig):
    name = "apps.campaigns"

    def ready(self) -> None:
        from apps.agents import kinds
        from apps.campaigns.models import is_measuring, revisions_in_use
        from apps.projects import locations
        from apps.runners import executions, pins

        executions.on_end("att", _wake)
        kinds.on_check("att", "apps.campaigns.awaitable.progress")
        kinds.on_duty("apps.campaigns.piloting.duty")
        kinds.on_turn_end("apps.campaigns.piloting.release")
        locations.kept_while(is_measuring)
        pins.pinned_by(revisions_in_use)


def _wake(attempt_id: str) -> None:
    from apps.campaigns import advance  # not at start-up, which every CLI command pays for

    advance.wake(attempt_id)
