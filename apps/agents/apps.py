from django.apps import AppConfig


class AgentsConfig(AppConfig):
    name = "apps.agents"

    def ready(self) -> None:
        from apps.agents import kinds
        from apps.runners import supervise

        kinds.on_check("tsk", "apps.agents.status.progress")
        supervise.also("apps.agents.residents.tend", on_leaving="apps.agents.residents.dismiss_all")
