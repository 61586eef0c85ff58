from typing import Any

from django.conf import settings
from django.db import migrations


def keep_folders_private(apps: Any, schema_editor: Any) -> None:
    private = apps.get_model("projects", "PrivatePath").objects
    campaigns = apps.get_model("campaigns", "Campaign").objects
    for project, directory, plan in campaigns.values_list("session__project", "directory", "plan_json"):
        if not directory.startswith(f"{settings.HOME}/"):
            private.get_or_create(path=directory, kind="records", project_id=project)
        for held_out in filter(None, [plan.get("holdout"), plan.get("answers")]):
            private.get_or_create(path=held_out["source"], kind="secret", project_id=project)


class Migration(migrations.Migration):
    dependencies = [("campaigns", "0001_initial"), ("projects", "0003_sandbox_allow_list")]

    operations = [migrations.RunPython(keep_folders_private)]
