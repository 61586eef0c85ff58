from typing import Any

from django.db import migrations

from apps.knowledge import fulltext


def index_again(apps: Any, schema_editor: Any) -> None:
    """Index the stored passages with today's terms, and note the pages between them that have none."""
    for document in list(apps.get_model("knowledge", "Document").objects.filter(current=True)):
        rows = list(document.passages.values_list("id", "heading", "text", "page"))
        fulltext.remove(document.id)
        fulltext.add(document.shelf, ((id, f"{heading} {text}") for id, heading, text, _ in rows))
        pages = {page for *_, page in rows if page}
        if skipped := [page for page in range(1, max(pages, default=0)) if page not in pages]:
            document.skipped_pages = skipped
            document.save(update_fields=["skipped_pages"])


class Migration(migrations.Migration):
    dependencies = [("knowledge", "0003_skipped_pages")]
    operations = [migrations.RunPython(index_again, migrations.RunPython.noop)]
