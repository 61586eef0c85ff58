from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("knowledge", "0002_words")]
    operations = [
        migrations.AddField(
            model_name="document",
            name="skipped_pages",
            field=models.JSONField(blank=True, default=list, help_text="Of a PDF: those with no text, such as scans."),
        )
    ]
