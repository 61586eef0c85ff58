import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import apps.experiments.models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("agents", "0001_initial"),
        ("ledger", "0001_initial"),
        ("projects", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Policy",
            fields=[
                (
                    "project",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="projects.project",
                    ),
                ),
                ("default_platform", models.CharField(default="runner", max_length=40)),
                ("gpu_hours_cap", models.FloatField(blank=True, null=True, verbose_name="GPU hours cap")),
            ],
            options={
                "verbose_name_plural": "policies",
            },
        ),
        migrations.CreateModel(
            name="Account",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("lease_holder", models.CharField(blank=True, editable=False, max_length=300)),
                ("lease_until", models.DateTimeField(editable=False, null=True)),
                ("fence", models.PositiveBigIntegerField(default=0, editable=False)),
                ("platform", models.CharField(max_length=40)),
                ("name", models.CharField(max_length=200)),
                ("polled_at", models.DateTimeField(null=True, verbose_name="last poll")),
                ("poll_seconds", models.FloatField(help_text="How long that took.", null=True)),
                ("error", models.TextField(blank=True, verbose_name="last error")),
                ("failed_at", models.DateTimeField(null=True)),
            ],
            options={
                "ordering": ["platform", "name"],
                "constraints": [models.UniqueConstraint(fields=("platform", "name"), name="one_account_per_name")],
            },
        ),
        migrations.CreateModel(
            name="Resource",
            fields=[
                (
                    "id",
                    models.CharField(
                        default=apps.experiments.models.resource_id,
                        editable=False,
                        max_length=32,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("kind", models.CharField(max_length=40)),
                ("workspace", models.CharField(max_length=200)),
                ("name", models.CharField(max_length=200)),
                ("native_id", models.CharField(blank=True, max_length=200)),
                (
                    "args",
                    models.JSONField(
                        blank=True, help_text="What created it. Empty if it was only registered.", null=True
                    ),
                ),
                (
                    "memo",
                    models.JSONField(
                        blank=True, default=dict, help_text="What its platform noted when it was planned."
                    ),
                ),
                ("run_id", models.CharField(help_text="The id of the request that first named it.", max_length=200)),
                (
                    "sent_at",
                    models.DateTimeField(help_text="Set before the platform is called, which is done once.", null=True),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("submission_unknown", "Submission unknown"),
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("unknown", "Unknown"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                            ("rejected", "Rejected"),
                            ("resource_ready", "Resource ready"),
                            ("abandoned", "Abandoned"),
                        ],
                        max_length=32,
                    ),
                ),
                ("state", models.CharField(blank=True, help_text="The platform's word for it.", max_length=100)),
                (
                    "elements",
                    models.JSONField(blank=True, default=list, help_text="Of an array, grouped by how they stand."),
                ),
                ("exit_code", models.BigIntegerField(null=True)),
                ("detail", models.TextField(blank=True)),
                ("cpus", models.FloatField(help_text="Empty when not known.", null=True)),
                ("gpus", models.FloatField(null=True)),
                ("environment", models.TextField(blank=True, help_text="On a Runner: a revision's id, or a prefix.")),
                (
                    "earlier_seconds",
                    models.FloatField(default=0, help_text="That it ran before it went back into the queue."),
                ),
                (
                    "final_gpu_hours",
                    models.FloatField(editable=False, help_text="Set when it ends, for quick sums.", null=True),
                ),
                ("started_at", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "due_at",
                    models.DateTimeField(
                        db_index=True, help_text="The next query. Empty when nothing is left to learn.", null=True
                    ),
                ),
                ("polled_at", models.DateTimeField(null=True)),
                ("failures", models.PositiveIntegerField(default=0, help_text="Queries in a row that failed.")),
                ("query_error", models.TextField(blank=True)),
                ("cancel_asked_at", models.DateTimeField(null=True)),
                ("cancel_sent", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "account",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="resources", to="experiments.account"
                    ),
                ),
                (
                    "answer",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="ledger.evidence"
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="resources",
                        to="projects.project",
                    ),
                ),
                (
                    "task",
                    models.ForeignKey(
                        help_text="The first to name it.",
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="agents.task",
                    ),
                ),
            ],
            options={
                "ordering": ["-created_at", "id"],
            },
        ),
        migrations.CreateModel(
            name="Experiment",
            fields=[
                (
                    "id",
                    models.CharField(
                        default=apps.experiments.models.experiment_id,
                        editable=False,
                        max_length=32,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                (
                    "run_id",
                    models.CharField(help_text="The request id, which its completion file must hold.", max_length=200),
                ),
                ("title", models.CharField(max_length=200)),
                ("required", models.BooleanField()),
                ("completion_file", models.CharField(blank=True, max_length=3000)),
                ("group", models.CharField(blank=True, max_length=200)),
                ("params", models.JSONField(blank=True, default=dict)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("submission_unknown", "Submission unknown"),
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("unknown", "Unknown"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                            ("rejected", "Rejected"),
                            ("resource_ready", "Resource ready"),
                            ("abandoned", "Abandoned"),
                        ],
                        max_length=32,
                    ),
                ),
                ("exit_code", models.BigIntegerField(null=True)),
                ("completion_scope", models.CharField(blank=True, help_text="What ended it.", max_length=32)),
                ("result_path", models.TextField(blank=True)),
                ("metrics", models.JSONField(blank=True, default=dict)),
                ("problem", models.TextField(blank=True)),
                (
                    "rereads",
                    models.PositiveSmallIntegerField(
                        default=0, help_text="Of a half-written file, since the job ended."
                    ),
                ),
                (
                    "abandon_reason",
                    models.TextField(blank=True, help_text="While it has not ended, a person has to answer this."),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "session",
                    models.ForeignKey(
                        db_index=False,
                        editable=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="projects.session",
                    ),
                ),
                (
                    "task",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="experiments",
                        to="agents.task",
                    ),
                ),
                (
                    "resource",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="experiments",
                        to="experiments.resource",
                    ),
                ),
            ],
            options={
                "ordering": ["-created_at", "id"],
            },
        ),
        migrations.CreateModel(
            name="Setup",
            fields=[
                ("name", models.CharField(max_length=40, primary_key=True, serialize=False)),
                (
                    "enabled",
                    models.BooleanField(
                        default=True, help_text="When it is off, what it runs already is still watched."
                    ),
                ),
                (
                    "restricted",
                    models.BooleanField(default=False, help_text="Only staff and the allowed users may use it."),
                ),
                ("settings", models.JSONField(blank=True, default=dict)),
                ("checks", models.JSONField(default=dict, help_text="The last check of its connection, by Runner.")),
                ("allowed_users", models.ManyToManyField(blank=True, related_name="+", to=settings.AUTH_USER_MODEL)),
            ],
            options={
                "verbose_name": "platform",
                "ordering": ["name"],
            },
        ),
        migrations.AddIndex(
            model_name="resource",
            index=models.Index(fields=["project", "-created_at", "id"], name="experiments_project_459d71_idx"),
        ),
        migrations.AddIndex(
            model_name="resource",
            index=models.Index(fields=["project", "final_gpu_hours"], name="experiments_project_806ce4_idx"),
        ),
        migrations.AddConstraint(
            model_name="resource",
            constraint=models.UniqueConstraint(
                condition=models.Q(("status__in", ["submission_unknown", "queued", "running", "unknown"])),
                fields=("project", "account", "kind", "workspace", "name"),
                name="one_live_resource_per_name",
            ),
        ),
        migrations.AddIndex(
            model_name="experiment",
            index=models.Index(fields=["run_id"], name="experiments_run_id_9de53e_idx"),
        ),
        migrations.AddIndex(
            model_name="experiment",
            index=models.Index(fields=["-created_at", "id"], name="experiments_created_3a2e4f_idx"),
        ),
        migrations.AddIndex(
            model_name="experiment",
            index=models.Index(fields=["session", "-created_at", "id"], name="experiments_session_6552ea_idx"),
        ),
        migrations.AddIndex(
            model_name="experiment",
            index=models.Index(fields=["status", "session", "-created_at", "id"], name="experiments_status_5ea75e_idx"),
        ),
        migrations.AddIndex(
            model_name="experiment",
            index=models.Index(fields=["group", "session", "-created_at", "id"], name="experiments_group_102742_idx"),
        ),
        migrations.AddIndex(
            model_name="experiment",
            index=models.Index(fields=["task", "session", "-created_at", "id"], name="experiments_task_id_65950e_idx"),
        ),
    ]
