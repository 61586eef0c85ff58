from django.apps import AppConfig


class AgentsConfig(AppConfig):
    name = "apps.agents"

    def ready(self) -> None:
        from apps.accounts import masking
        from apps.agents import kinds
        from apps.runners import supervise

        masking.set_source("apps.agents.credentials.mask_for")
        kinds.on_check("tsk", "apps.agents.status.progress")
        supervise.also("apps.agents.residents.tend", on_leaving="apps.agents.residents.dismiss_all")
