from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("agents", "0004_task_experiments_barred")]

    operations = [
        migrations.RemoveConstraint(model_name="awaited", name="one_wait_per_thing"),
        migrations.RenameField(model_name="awaited", old_name="thing", new_name="target_id"),
        migrations.AddConstraint(
            model_name="awaited",
            constraint=models.UniqueConstraint(fields=("task", "target_id"), name="one_wait_per_target"),
        ),
    ]
