from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("methods", "0002_sandbox_allow_list")]

    operations = [migrations.RemoveField(model_name="scope", name="secrets")]
