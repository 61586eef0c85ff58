from django.apps import AppConfig


class BenchmarksConfig(AppConfig):
    name = "apps.benchmarks"

    def ready(self) -> None:
        from apps.benchmarks.models import registered_folders
        from apps.runners import isolation

        isolation.keep_secret(registered_folders)  # for their holdouts' sake
