"""Give passages their vectors, in the background. It needs the `semantic` extra."""

import functools
import importlib.util
import threading
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from django.conf import settings
from django.db import IntegrityError
from django.db.models import QuerySet
from django.utils import timezone

from apps.errors import Unavailable
from apps.knowledge.models import Document, Passage, Vector
from apps.ledger import events, leases
from apps.runners.models import LOCAL, Execution
from apps.schemas import storable

if TYPE_CHECKING:
    from apps.knowledge.rules.encoder import Encoder
    from apps.knowledge.rules.weights import Array

DUTY = "embedding"
BATCH = 8
STORED_AS = "<f2"
RETRY_AFTER = timedelta(minutes=5)
_loading = threading.Lock()


def why_unavailable() -> str:
    """Why semantic search is unavailable, or "" if it is available."""
    if settings.EMBEDDING_MODEL.lower() == "off":
        return "SCIENCEDISCOVERY_EMBEDDING_MODEL is off."
    if not all(map(importlib.util.find_spec, ("huggingface_hub", "numpy", "tokenizers"))):
        return "Semantic search is not installed. Install the package with its `semantic` extra."
    return ""


def encoder() -> "Encoder":
    with _loading:
        return _load(settings.EMBEDDING_MODEL)


def pack(vector: "Array") -> bytes:
    return vector.astype(STORED_AS).tobytes()


def waiting() -> QuerySet[Document]:
    return Document.objects.filter(current=True).exclude(embedded_with=settings.EMBEDDING_MODEL)


def problem() -> str:
    """The error of the last attempt to embed a waiting document, or ""."""
    return waiting().exclude(embedding_problem="").values_list("embedding_problem", flat=True).first() or ""


def measurement_is_running() -> bool:
    return Execution.objects.filter(runner=LOCAL, state__in=Execution.LIVE, block__has_key="steps").exists()


def catch_up(on_progress: Callable[[Document], None] = lambda _: None) -> None:
    """Embed the waiting documents, in one process at a time. Stops while a local measurement runs, to add no noise."""
    due = waiting().filter(embed_after__lte=timezone.now()).order_by("passage_count")
    if why_unavailable() or not due.exists():
        return
    with leases.hold_duty(DUTY) as lease:
        while lease and not measurement_is_running() and (document := due.first()):
            on_progress(document)
            try:
                _embed_some(document)
            except Unavailable as refusal:
                waiting().update(embedding_problem=refusal.message, embed_after=timezone.now() + RETRY_AFTER)
            except IntegrityError:
                pass  # the document was replaced or removed meanwhile


def _embed_some(document: Document) -> None:
    model = settings.EMBEDDING_MODEL
    passages = list(document.passages.exclude(vector__model=model)[:BATCH])
    vectors = [Vector(passage=one, model=model, values=_values(one)) for one in passages]
    row = Document.objects.filter(pk=document.pk)
    row.exclude(embedded_with="").update(embedded_with="")  # the document is about to have vectors of two models
    Vector.objects.bulk_create(
        vectors, update_conflicts=True, update_fields=["model", "values"], unique_fields=["passage"]
    )
    if len(passages) < BATCH:
        row.update(embedded_with=model, embedding_problem="")
        events.announce(document.shelf, document.id, "document.embedded")


def _values(passage: Passage) -> bytes:
    return pack(encoder().encode_passage(passage.heading, passage.text))


@functools.cache
def _load(model: str) -> "Encoder":
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    from apps.knowledge.rules.encoder import Encoder

    def file_named(name: str) -> Path:
        if model.startswith("/"):
            return Path(model, name)
        cached = try_to_load_from_cache(model, name)  # so that the hub is asked once, and the model never changes
        return Path(cached if isinstance(cached, str) else hf_hub_download(model, name))

    try:
        return Encoder(file_named)
    except Exception as error:  # the hub's client and the file readers each have errors of their own
        why = storable(str(error))[:300].rstrip(".")
        raise Unavailable("embedding_unavailable", f"The model {model} cannot be loaded: {why}.") from error
