"""The library's recall and speed: `python -m perf.knowledge`. Exits with 1 if a target is missed.

It uses DATABASE_URL if that is set, which must then be an empty database. The questions are model-labelled.
`--tuning` gives only the recall of the tuning set, so that the held-out one stays unseen while the ranking is changed.
"""

import argparse
import csv
import itertools
import os
import pydoc_data.topics
import random
import re
import statistics
import sysconfig
import tempfile
import time
from pathlib import Path

from perf.targets import finish, report

FOLDER = Path(__file__).with_name("library")
PASSAGES, METHODS, TARGET_MS = 100_000, ("lexical", "semantic", "hybrid"), {"lexical": 100, "hybrid": 300}


def chinese_lines():
    """Django's own translations, as far as they are sentences."""
    files = sorted(Path(sysconfig.get_path("purelib"), "django").rglob("zh_Hans/LC_MESSAGES/*.po"))
    return [line for file in files for line in re.findall(r'"([^"\n]*[一-鿿]{6}[^"\n]*)"', file.read_text())]


def real_text():
    """The Python sources and notes that are installed here, and a tenth as much Chinese."""
    rng, chinese = random.Random(0), chinese_lines()
    roots = [Path(sysconfig.get_path(name)) for name in ("purelib", "stdlib")]
    for number, file in enumerate(file for root in roots for file in sorted(root.rglob("*.py"))):
        text = file.read_text(errors="replace").replace("\0", "")
        if 20_000 < len(text) < 2**20:
            yield f"source-{number}.txt", text + "\n\n" + "\n".join(rng.choices(chinese, k=len(text) // 600))


def main(tuning):
    import numpy as np
    from django.conf import settings
    from django.db import connection

    from apps.accounts.users import console_caller
    from apps.knowledge import embedding, library, search
    from apps.knowledge.arguments import AddArguments
    from apps.knowledge.models import Passage, Vector
    from apps.projects import organise

    project = organise.default_session(caller := console_caller()).project
    questions = list(csv.DictReader((FOLDER / "questions.tsv").read_text().splitlines(), delimiter="\t"))

    def add(name, text):
        return library.add(caller, project, AddArguments(name=name), text.encode())

    def ask(question, method):
        began = time.perf_counter()
        found = search.search(project, question["question"], method, 5)
        assert (found.relevance_method, found.note) == (method, None), found.note
        return any(hit.heading.endswith(question["heading"]) for hit in found.passages), time.perf_counter() - began

    add("cluster-zh.md", (FOLDER / "cluster-zh.md").read_text())
    add("python-reference.txt", "\n\n".join(dict.fromkeys(pydoc_data.topics.topics.values())))
    add("django-zh.txt", "\n".join(dict.fromkeys(chinese_lines())))
    library.documents_of(project), embedding.encoder()
    began = time.perf_counter()
    embedding.catch_up()
    rate = (held := Passage.objects.count()) / (time.perf_counter() - began)
    print(f"{connection.display_name}. {settings.EMBEDDING_MODEL} embedded {held} passages at {rate:.1f} a second.")
    for part, language, method in itertools.product(
        ["tuning"] if tuning else ["tuning", "held-out"], ("en", "zh"), METHODS
    ):
        found = [ask(one, method)[0] for one in questions if (one["set"], one["language"]) == (part, language)]
        recall, has_target = statistics.mean(found), (part, method) == ("held-out", "hybrid")
        report(
            f"Recall at 5, {part}, {language}, {method}: {recall:.2f} of {len(found)}", recall >= 0.8 or not has_target
        )
    if tuning:
        return

    # Embedding all these would take hours, and an exact search takes as long whatever the vectors are.
    rng, size = np.random.default_rng(0), len(embedding.encoder().encode("a"))
    for name, text in real_text():
        document = add(name, text)
        vectors = (rng.normal(size=(document.passage_count, size)) / size**0.5).astype("<f2")
        pairs = zip(document.passages.values_list("id", flat=True), vectors, strict=True)
        Vector.objects.bulk_create(
            Vector(passage_id=id, model=settings.EMBEDDING_MODEL, values=v.tobytes()) for id, v in pairs
        )
        if (held := held + document.passage_count) >= PASSAGES:
            break
    embedding.waiting().update(embedded_with=settings.EMBEDDING_MODEL)
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")
    documents = library.documents_of(project).count()
    first = ask(questions[0], "hybrid")[1]
    report(f"{held:,} passages in {documents} documents. Loading their vectors takes {first:.1f} s", held >= PASSAGES)
    for method in METHODS:
        times = [1000 * ask(question, method)[1] for question in questions]
        p95, target = statistics.quantiles(times, n=20)[-1], TARGET_MS.get(method)
        line = f"{method}: median {statistics.median(times):.0f} ms, p95 {p95:.0f} ms (target {target})"
        report(line, target is None or p95 < target)
    worst = 1000 * ask({"question": "self return def", "heading": ""}, "lexical")[1]
    print(f"Only the commonest words, lexical: {worst:.0f} ms. The load average is {os.getloadavg()[0]:.1f}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true")
    tuning = parser.parse_args().tuning
    with tempfile.TemporaryDirectory() as home:
        os.environ["SCIENCEDISCOVERY_HOME"] = home
        from sciencediscovery import startup

        startup.prepare()
        main(tuning)
    finish()
