import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import apps.methods.models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("ledger", "0001_initial"),
        ("projects", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Pace",
            fields=[
                ("service", models.CharField(max_length=40, primary_key=True, serialize=False)),
                ("next_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Scope",
            fields=[
                (
                    "id",
                    models.CharField(
                        default=apps.methods.models.scope_id, max_length=32, primary_key=True, serialize=False
                    ),
                ),
                ("name", models.CharField(max_length=200, unique=True, verbose_name="scope id")),
                ("method", models.CharField(max_length=40)),
                (
                    "run_id",
                    models.CharField(blank=True, help_text="The workflow's own id for its run.", max_length=200),
                ),
                (
                    "secrets",
                    models.JSONField(
                        default=list, help_text="Where its scorers' own files came from. Sandboxes hide them."
                    ),
                ),
                (
                    "surroundings",
                    models.JSONField(help_text="The Runner, the interpreter and the variables of its jobs."),
                ),
                ("revision", models.PositiveBigIntegerField(default=0)),
                (
                    "head",
                    models.CharField(
                        help_text="The hash of the last receipt, or at first of the configuration.", max_length=64
                    ),
                ),
                ("jobs_started", models.PositiveIntegerField(default=0)),
                ("seconds_spent", models.FloatField(default=0)),
                (
                    "seconds_reserved",
                    models.FloatField(default=0, help_text="The time limits of the jobs that have not ended."),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True, db_index=True)),
                (
                    "configuration",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="ledger.evidence"
                    ),
                ),
                (
                    "created_by",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "files",
                    models.ForeignKey(
                        help_text="The manifest of those it names.",
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="ledger.evidence",
                    ),
                ),
                (
                    "session",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="scopes", to="projects.session"
                    ),
                ),
            ],
            options={
                "ordering": ["-created_at"],
            },
        ),
        migrations.CreateModel(
            name="Artifact",
            fields=[
                (
                    "hold",
                    models.CharField(
                        blank=True, help_text="Its name for releasing. Empty when all may read.", max_length=150
                    ),
                ),
                (
                    "readers",
                    models.CharField(
                        blank=True, help_text="The actors that may read it while it is held.", max_length=200
                    ),
                ),
                ("id", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("kind", models.CharField(max_length=40)),
                (
                    "subject",
                    models.CharField(
                        blank=True, help_text="The id of what it records, which cites it too.", max_length=300
                    ),
                ),
                (
                    "actor",
                    models.CharField(blank=True, help_text="Who first made it; empty for the server.", max_length=40),
                ),
                ("size", models.PositiveBigIntegerField()),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "content",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="ledger.evidence",
                    ),
                ),
                (
                    "scope",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="artifacts",
                        to="methods.scope",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ActorToken",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "actor",
                    models.CharField(
                        blank=True, help_text="Empty for the shared token, which may be any.", max_length=40
                    ),
                ),
                ("digest", models.CharField(editable=False, max_length=64, unique=True)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("revoked_at", models.DateTimeField(blank=True, null=True)),
                (
                    "scope",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="tokens", to="methods.scope"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Record",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", models.CharField(max_length=40)),
                ("key", models.CharField(max_length=300)),
                ("group", models.CharField(blank=True, max_length=300)),
                ("data", models.JSONField()),
                (
                    "scope",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="records",
                        to="methods.scope",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["scope", "kind", "group", "id"], name="methods_rec_scope_i_cd0088_idx"),
                    models.Index(fields=["scope", "kind", "id"], name="methods_rec_scope_i_f26b5f_idx"),
                ],
                "constraints": [models.UniqueConstraint(fields=("scope", "kind", "key"), name="one_record_per_key")],
            },
        ),
        migrations.CreateModel(
            name="Memory",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "shelf",
                    models.CharField(
                        help_text="Its store, and the scope or memory space that shares it.", max_length=150
                    ),
                ),
                ("key", models.CharField(max_length=400)),
                (
                    "start",
                    models.PositiveIntegerField(
                        help_text="In characters of the artifact, for a passage of one.", null=True
                    ),
                ),
                ("text", models.TextField()),
                (
                    "model",
                    models.CharField(blank=True, db_index=True, help_text="That its vector is from.", max_length=500),
                ),
                ("vector", models.BinaryField(default=b"", help_text="Little-endian 16-bit floats.")),
                (
                    "artifact",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="methods.artifact"
                    ),
                ),
                (
                    "scope",
                    models.ForeignKey(
                        help_text="Where it was saved.",
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="memories",
                        to="methods.scope",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "memories",
                "constraints": [models.UniqueConstraint(fields=("shelf", "key"), name="one_memory_per_key")],
            },
        ),
        migrations.CreateModel(
            name="Link",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("tail", models.CharField(max_length=300)),
                ("relation", models.CharField(max_length=40)),
                ("head", models.CharField(max_length=300)),
                (
                    "scope",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="links",
                        to="methods.scope",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["scope", "head"], name="methods_lin_scope_i_7619d7_idx")],
                "constraints": [models.UniqueConstraint(fields=("scope", "tail", "relation", "head"), name="one_link")],
            },
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                ("lease_holder", models.CharField(blank=True, editable=False, max_length=300)),
                ("lease_until", models.DateTimeField(editable=False, null=True)),
                ("fence", models.PositiveBigIntegerField(default=0, editable=False)),
                (
                    "hold",
                    models.CharField(
                        blank=True, help_text="Its name for releasing. Empty when all may read.", max_length=150
                    ),
                ),
                (
                    "readers",
                    models.CharField(
                        blank=True, help_text="The actors that may read it while it is held.", max_length=200
                    ),
                ),
                (
                    "id",
                    models.CharField(
                        default=apps.methods.models.job_id, max_length=32, primary_key=True, serialize=False
                    ),
                ),
                ("kind", models.CharField(max_length=40)),
                ("actor", models.CharField(max_length=40)),
                ("title", models.CharField(max_length=300)),
                ("inputs", models.JSONField(help_text="The ids and hashes that its receipt names.")),
                ("stages", models.JSONField()),
                ("done", models.JSONField(default=list, help_text="What each finished stage left.")),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                            ("unknown", "Unknown: it left no exit record"),
                        ],
                        default="queued",
                        max_length=16,
                    ),
                ),
                ("cancel_asked", models.BooleanField(default=False)),
                ("summary", models.CharField(blank=True, max_length=300)),
                ("seconds", models.FloatField(null=True)),
                (
                    "due_at",
                    models.DateTimeField(
                        db_index=True, help_text="When the sweep next looks; empty once ended.", null=True
                    ),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "receipt",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="methods.artifact"
                    ),
                ),
                (
                    "scope",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="jobs",
                        to="methods.scope",
                    ),
                ),
            ],
            options={
                "ordering": ["-created_at"],
                "indexes": [models.Index(fields=["scope", "created_at"], name="methods_job_scope_i_a096fa_idx")],
            },
        ),
        migrations.CreateModel(
            name="Authorization",
            fields=[
                (
                    "id",
                    models.CharField(
                        default=apps.methods.models.authorization_id, max_length=32, primary_key=True, serialize=False
                    ),
                ),
                ("purpose", models.CharField(max_length=40)),
                ("title", models.CharField(max_length=300)),
                ("terms", models.JSONField(help_text="The ids and digests that a use must match.")),
                (
                    "decision",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("granted", "Granted"),
                            ("refused", "Refused"),
                            ("revoked", "Revoked"),
                        ],
                        db_index=True,
                        default="pending",
                        max_length=16,
                    ),
                ),
                ("uses", models.PositiveIntegerField(default=0)),
                ("used", models.PositiveIntegerField(default=0)),
                ("expires_at", models.DateTimeField(null=True)),
                ("decided_at", models.DateTimeField(null=True)),
                ("reason", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "decided_by",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "subject",
                    models.ForeignKey(
                        help_text="What the person reads.",
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="methods.artifact",
                    ),
                ),
                (
                    "scope",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="authorizations", to="methods.scope"
                    ),
                ),
            ],
            options={
                "verbose_name": "authorisation",
                "ordering": ["-created_at"],
                "constraints": [
                    models.CheckConstraint(condition=models.Q(("used__lte", models.F("uses"))), name="never_overspent")
                ],
            },
        ),
        migrations.AddIndex(
            model_name="artifact",
            index=models.Index(fields=["scope", "subject"], name="methods_art_scope_i_fd1f98_idx"),
        ),
        migrations.AddIndex(
            model_name="artifact",
            index=models.Index(fields=["scope", "created_at"], name="methods_art_scope_i_5cebdc_idx"),
        ),
        migrations.AddIndex(
            model_name="artifact",
            index=models.Index(
                condition=models.Q(("hold", ""), _negated=True), fields=["scope", "hold"], name="held_artifacts"
            ),
        ),
    ]
