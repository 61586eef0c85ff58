from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agents", "0003_allow_harnesses_in_use"),
    ]

    operations = [
        migrations.AddField(
            model_name="task",
            name="experiments_barred",
            field=models.BooleanField(
                default=False, help_text="It comes from an agent token without experimentMcp, so it gets none either."
            ),
        ),
    ]
