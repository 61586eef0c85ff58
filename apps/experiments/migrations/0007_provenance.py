import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("experiments", "0006_whole_logs"),
        ("ledger", "0001_initial"),
        ("projects", "0003_sandbox_allow_list"),
    ]

    operations = [
        migrations.AddField(
            model_name="experiment",
            name="provenance",
            field=models.JSONField(editable=False, help_text="A Recipe. Empty if its platform allows none.", null=True),
        ),
        migrations.AddField(
            model_name="resource",
            name="folder",
            field=models.CharField(
                blank=True, help_text="Where a rerun runs, from its Task's directory.", max_length=200
            ),
        ),
        migrations.AddField(
            model_name="resource",
            name="sealed_env",
            field=models.TextField(blank=True, editable=False, help_text="Its variables, which may hold secrets."),
        ),
        migrations.CreateModel(
            name="Artifacts",
            fields=[
                ("lease_holder", models.CharField(blank=True, editable=False, max_length=300)),
                ("lease_until", models.DateTimeField(editable=False, null=True)),
                ("fence", models.PositiveBigIntegerField(default=0, editable=False)),
                (
                    "experiment",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="artifacts",
                        serialize=False,
                        to="experiments.experiment",
                    ),
                ),
                (
                    "due_at",
                    models.DateTimeField(db_index=True, help_text="The next try. Empty once they are kept.", null=True),
                ),
                ("files", models.PositiveIntegerField(default=0)),
                ("bytes", models.PositiveBigIntegerField(default=0)),
                ("notes", models.JSONField(default=list, help_text="What was not kept, and why.")),
                (
                    "manifest",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="ledger.evidence"
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "artifacts",
            },
        ),
        migrations.CreateModel(
            name="CodeIndex",
            fields=[
                (
                    "key",
                    models.CharField(
                        help_text="A hash of the Project and the directory.",
                        max_length=64,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("directory", models.TextField()),
                ("code", models.JSONField()),
                ("stamps", models.JSONField(help_text="Of the files that may be code.")),
                ("git_stamps", models.JSONField(help_text="Of Git's own files.")),
                ("ignored", models.JSONField(help_text="Paths that need no look.")),
                ("checked_at", models.FloatField(help_text="As a Unix time.")),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="projects.project"
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "code indexes",
            },
        ),
        migrations.CreateModel(
            name="Secret",
            fields=[
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "digest",
                    models.CharField(
                        help_text="Keyed, of the Project and the value.",
                        max_length=64,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("sealed", models.TextField()),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="projects.project"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
    ]
