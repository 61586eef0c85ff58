import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0001_initial"),
        ("projects", "0002_keep_an_owner"),
    ]

    operations = [
        migrations.AddField(
            model_name="token",
            name="project",
            field=models.ForeignKey(
                editable=False,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="projects.project",
            ),
        ),
        migrations.AddField(
            model_name="token",
            name="parent",
            field=models.ForeignKey("accounts.token", models.CASCADE, "children", editable=False, null=True),
        ),
        # Tokens that exist do not get the new right.
        migrations.AddField("token", "may_administer", models.BooleanField(default=False, editable=False)),
        migrations.AlterField("token", "may_administer", models.BooleanField(default=True, editable=False)),
        migrations.AlterField(
            model_name="token",
            name="purpose",
            field=models.CharField(
                choices=[
                    ("api", "Personal: API and MCP"),
                    ("agent", "Agent: MCP in one Project"),
                    ("sign_in", "One sign-in"),
                ],
                default="api",
                editable=False,
                max_length=16,
            ),
        ),
        migrations.AddConstraint(
            model_name="token",
            constraint=models.CheckConstraint(
                condition=models.Q(("purpose", "agent"), ("project", None), _connector="XOR"),
                name="only_agent_tokens_have_a_project",
            ),
        ),
    ]
