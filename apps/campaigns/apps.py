from django.apps import AppConfig


class CampaignsConfig(AppConfig):
    name = "apps.campaigns"

    def ready(self) -> None:
        from apps.agents import kinds
        from apps.campaigns.models import folders_elsewhere, holdouts_in_use, is_measuring, revisions_in_use
        from apps.projects import locations
        from apps.runners import executions, isolation, pins

        executions.on_end("att", _wake)
        kinds.on_check("att", "apps.campaigns.awaitable.progress")
        kinds.on_duty("apps.campaigns.piloting.duty")
        kinds.on_turn_end("apps.campaigns.piloting.release")
        isolation.keep_from_agents(folders_elsewhere)
        isolation.keep_secret(holdouts_in_use)
        locations.kept_while(is_measuring)
        pins.pinned_by(revisions_in_use)


def _wake(attempt_id: str) -> None:
    from apps.campaigns import advance  # not at start-up, which every CLI command pays for

    advance.wake(attempt_id)
