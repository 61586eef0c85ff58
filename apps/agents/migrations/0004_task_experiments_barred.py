from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agents", "0003_allow_harnesses_in_use"),
    ]

    operations = [
        migrations.AlterField(
            model_name="harness",
            name="reads",
            field=models.JSONField(
                blank=True, default=list, help_text="Folders that it needs, to be shown in its sandbox."
            ),
        ),
        migrations.AddField(
            model_name="task",
            name="experiments_barred",
            field=models.BooleanField(
                default=False, help_text="It comes from an agent token without experimentMcp, so it gets none either."
            ),
        ),
    ]
