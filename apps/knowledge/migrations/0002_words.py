from typing import Any

from django.db import migrations

TABLES = {
    "sqlite": ["CREATE VIRTUAL TABLE knowledge_words USING fts5(shelf, words, tokenize = 'porter unicode61')"],
    "postgresql": [
        # Past 2 kB a row would be compressed and moved, as most CJK ones are, and fetched again for each term ranked.
        "CREATE TABLE knowledge_words (rowid bigint PRIMARY KEY, shelf text NOT NULL, words tsvector NOT NULL)"
        " WITH (toast_tuple_target = 8160)",
        "CREATE INDEX knowledge_words_index ON knowledge_words USING gin (words) WITH (fastupdate = off)",
    ],
}


def create(apps: Any, schema_editor: Any) -> None:
    for statement in TABLES[schema_editor.connection.vendor]:
        schema_editor.execute(statement)


def drop(apps: Any, schema_editor: Any) -> None:
    schema_editor.execute("DROP TABLE knowledge_words")


class Migration(migrations.Migration):
    dependencies = [("knowledge", "0001_initial")]
    operations = [migrations.RunPython(create, drop)]
