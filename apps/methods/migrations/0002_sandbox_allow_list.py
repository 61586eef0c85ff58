from typing import Any

from django.db import migrations


def keep_secrets_private(apps: Any, schema_editor: Any) -> None:
    private = apps.get_model("projects", "PrivatePath").objects
    for project, paths in apps.get_model("methods", "Scope").objects.values_list("session__project", "secrets"):
        for path in paths:
            private.get_or_create(path=path, kind="secret", project_id=project)


class Migration(migrations.Migration):
    dependencies = [("methods", "0001_initial"), ("projects", "0003_sandbox_allow_list")]

    operations = [migrations.RunPython(keep_secrets_private)]
