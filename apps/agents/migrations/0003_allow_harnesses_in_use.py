from typing import Any

from django.db import migrations
from django.db.models import Q


def allow_harnesses_in_use(apps: Any, schema_editor: Any) -> None:
    """A Project keeps a harness only if one of its open Tasks needs it. Projects of staff alone need no entry."""
    Event, Harness = apps.get_model("ledger", "Event"), apps.get_model("agents", "Harness")
    other_editors = apps.get_model("projects", "Membership").objects.filter(
        role__in=("editor", "owner"), user__is_active=True, user__is_staff=False, user__is_superuser=False
    )
    tasks = apps.get_model("agents", "Task").objects.filter(project__in=other_editors.values("project"))
    open_tasks = tasks.exclude(state__in=("completed", "failed", "cancelled"))
    for harness in Harness.objects.all():
        needs_it = Q(native_id="", profile__harness=harness.name) | (~Q(native_id="") & Q(harness=harness.name))
        for project_id in sorted(set(open_tasks.filter(needs_it).values_list("project", flat=True))):
            harness.projects.add(project_id)
            Event.objects.create(
                stream="lab", subject=harness.name, kind="harness.allowed", data={"project": project_id}
            )


class Migration(migrations.Migration):
    dependencies = [("agents", "0002_harness_projects"), ("ledger", "0001_initial")]

    operations = [migrations.RunPython(allow_harnesses_in_use, migrations.RunPython.noop)]
