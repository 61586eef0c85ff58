import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import apps.campaigns.models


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
            name="Attempt",
            fields=[
                ("lease_holder", models.CharField(blank=True, editable=False, max_length=300)),
                ("lease_until", models.DateTimeField(editable=False, null=True)),
                ("fence", models.PositiveBigIntegerField(default=0, editable=False)),
                (
                    "id",
                    models.CharField(
                        default=apps.campaigns.models.attempt_id, max_length=32, primary_key=True, serialize=False
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[("round", "round"), ("final", "final"), ("check", "check"), ("run", "run")],
                        max_length=8,
                    ),
                ),
                ("number", models.PositiveIntegerField(help_text="Of the round or check; 0 for the final.")),
                ("tries", models.PositiveIntegerField(help_text="1, and one more after each resume.")),
                ("note", models.TextField(blank=True, help_text="A round's hypothesis, or the reason for the final.")),
                ("changes", models.JSONField(help_text="How the candidate's manifest differs from the baseline's.")),
                ("facts_json", models.JSONField(verbose_name="facts")),
                ("usage", models.JSONField(blank=True, null=True)),
                (
                    "due_at",
                    models.DateTimeField(
                        db_index=True, help_text="When the sweep next looks; empty once settled.", null=True
                    ),
                ),
                (
                    "verdict",
                    models.CharField(
                        blank=True,
                        choices=[("PASS", "PASS"), ("FAIL", "FAIL"), ("INCONCLUSIVE", "INCONCLUSIVE")],
                        max_length=16,
                    ),
                ),
                ("outcome", models.JSONField(blank=True, help_text="The judgement, without its samples.", null=True)),
                ("resume_reason", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("settled_at", models.DateTimeField(blank=True, null=True)),
                (
                    "created_by",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "observation",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="ledger.evidence",
                    ),
                ),
            ],
            options={
                "ordering": ["created_at"],
            },
        ),
        migrations.CreateModel(
            name="Campaign",
            fields=[
                (
                    "id",
                    models.CharField(
                        default=apps.campaigns.models.campaign_id, max_length=32, primary_key=True, serialize=False
                    ),
                ),
                ("name", models.CharField(max_length=255)),
                ("directory", models.TextField()),
                (
                    "one_off",
                    models.BooleanField(
                        default=False, help_text="A single comparison. It is listed with no campaigns."
                    ),
                ),
                (
                    "origin",
                    models.CharField(
                        blank=True, db_index=True, help_text="The ready-made task, if any.", max_length=200
                    ),
                ),
                ("agent", models.CharField(blank=True, help_text="Who made its rounds, or `mixed`.", max_length=200)),
                ("model", models.CharField(blank=True, help_text="That agent's model, or `mixed`.", max_length=200)),
                ("plan_json", models.JSONField(verbose_name="plan")),
                ("plan_sha256", models.CharField(max_length=64)),
                (
                    "frozen_signature",
                    models.CharField(blank=True, help_text="Of the files' stat, when last hashed.", max_length=64),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[("active", "Active"), ("blocked", "Blocked"), ("completed", "Completed")],
                        db_index=True,
                        default="active",
                        max_length=16,
                    ),
                ),
                ("blocked_reason", models.TextField(blank=True)),
                ("drifted", models.BooleanField(default=False)),
                ("completed_rounds", models.PositiveIntegerField(default=0)),
                ("created_at", models.DateTimeField(auto_now_add=True, db_index=True)),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                (
                    "best",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="campaigns.attempt",
                    ),
                ),
                (
                    "created_by",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "latest",
                    models.ForeignKey(
                        blank=True,
                        help_text="Its last round or final.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="campaigns.attempt",
                    ),
                ),
                (
                    "session",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="campaigns", to="projects.session"
                    ),
                ),
            ],
            options={
                "ordering": ["-created_at"],
            },
        ),
        migrations.AddField(
            model_name="attempt",
            name="campaign",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="attempts", to="campaigns.campaign"
            ),
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "round",
                    models.PositiveIntegerField(help_text="The next that was submitted. Empty until then.", null=True),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "campaign",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="deliveries", to="campaigns.campaign"
                    ),
                ),
                (
                    "context",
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
            ],
            options={
                "verbose_name_plural": "deliveries",
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Pilot",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "counted",
                    models.PositiveIntegerField(
                        default=0, help_text="The last turn whose tokens a round has been given."
                    ),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "campaign",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="pilots", to="campaigns.campaign"
                    ),
                ),
                (
                    "task",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="agents.task"
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(
                condition=models.Q(("verdict", "")), fields=("campaign",), name="one_pending_attempt"
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(
                fields=("campaign", "kind", "number", "tries"), name="one_attempt_per_try"
            ),
        ),
    ]
