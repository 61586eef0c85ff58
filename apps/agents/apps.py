from django.apps import AppConfig


class AgentsConfig(AppConfig):
    name = "apps.agents"

    def ready(self) -> None:
        from apps.runners import supervise

        supervise.also("apps.agents.residents.tend", on_leaving="apps.agents.residents.dismiss_all")
