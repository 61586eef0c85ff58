from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agents", "0001_initial"),
        ("projects", "0002_keep_an_owner"),
    ]

    operations = [
        migrations.AddField(
            model_name="harness",
            name="every_project",
            field=models.BooleanField(default=False, editable=False),
        ),
        migrations.AddField(
            model_name="harness",
            name="projects",
            field=models.ManyToManyField(editable=False, related_name="harnesses", to="projects.project"),
        ),
    ]
