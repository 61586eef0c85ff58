from typing import Any

from django.db import migrations


def keep_packs_private(apps: Any, schema_editor: Any) -> None:
    for path in apps.get_model("benchmarks", "PackFolder").objects.values_list("path", flat=True):
        apps.get_model("projects", "PrivatePath").objects.create(path=path, kind="secret")


class Migration(migrations.Migration):
    dependencies = [("benchmarks", "0001_initial"), ("projects", "0003_sandbox_allow_list")]

    operations = [migrations.RunPython(keep_packs_private)]
