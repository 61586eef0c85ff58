"""With real models, which are downloaded once."""

import pytest
from django.utils import timezone

from apps.knowledge import embedding, library, search
from apps.knowledge.arguments import AddArguments
from apps.knowledge.models import Document
from apps.projects import organise
from apps.runners.models import Execution

MODEL = "ibm-granite/granite-embedding-107m-multilingual"


@pytest.fixture
def project(console, settings):
    settings.EMBEDDING_MODEL = MODEL
    return organise.default_session(console).project


@pytest.mark.installs
def test_meaning_is_found_across_languages_once_a_document_is_embedded(project, console, monkeypatch):
    monkeypatch.setattr(library, "_handbook", dict)

    def add(name, text):
        library.add(console, project, AddArguments(name=name), text.encode())

    def best(query, method="semantic"):
        found = search.search(project, query, method, 1)
        return found.relevance_method, [hit.text for hit in found.passages], found.note

    add("a.md", "# a\nThe freezer must stay cold.\n# b\n激光很危险，请戴护目镜。\n# c\nOrder pipettes on Monday.")
    measurement = Execution.objects.create(id="e", runner="local", block={"steps": []})
    embedding.catch_up()
    assert best("eye protection") == ("lexical", [], f"{search.NO_MATCH} No document has been embedded yet.")
    measurement.delete()
    embedding.catch_up()
    assert best("eye protection") == ("semantic", ["激光很危险，请戴护目镜。"], None)
    nearest = f"{search.NO_MATCH} These are the nearest in meaning."
    assert best("冰箱的温度", "hybrid") == ("hybrid", ["The freezer must stay cold."], nearest)
    add("b.txt", "Wear goggles.")
    assert "1 of the 2" in best("eye protection")[2]
    add("a.md", "Nothing here.")
    embedding.catch_up()
    assert best("激光很危险，请戴护目镜。") == ("semantic", ["Wear goggles."], None)


@pytest.mark.installs
@pytest.mark.parametrize(
    ("model", "expected"),  # as sentence-transformers 6.3 gives them, on PyTorch in float32
    [
        (MODEL, [0.0459, 0.028, -0.0098, 0.0033]),  # XLM-RoBERTa, CLS pooling, bfloat16
        ("sentence-transformers/all-MiniLM-L6-v2", [0.0921, 0.0837, -0.0938, -0.0682]),  # BERT, mean pooling, float32
    ],
)
def test_the_encoder_agrees_with_the_reference(settings, model, expected):
    settings.EMBEDDING_MODEL = model
    assert list(embedding.encoder().encode("Vectorise the loop.")[:4]) == pytest.approx(expected, abs=4e-4)


def test_a_model_that_cannot_be_loaded_is_named_and_tried_again_later(project, settings, tmp_path):
    settings.EMBEDDING_MODEL = str(tmp_path)
    library.documents_of(project)
    embedding.catch_up()
    found = search.search(project, "softmax", "hybrid", 1)
    assert (found.relevance_method, "config.json" in found.note, len(found.passages)) == ("lexical", True, 1)
    assert not Document.objects.filter(embed_after__lte=timezone.now()).exists()
