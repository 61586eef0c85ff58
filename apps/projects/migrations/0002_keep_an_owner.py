from django.conf import settings
from django.db import migrations, models

import apps.projects.models


class Migration(migrations.Migration):
    dependencies = [
        ("projects", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AlterField(
            model_name="membership",
            name="user",
            field=models.ForeignKey(
                on_delete=apps.projects.models.cascade_unless_last_owner,
                related_name="memberships",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
    ]
