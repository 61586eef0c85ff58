"""The three memories. TEM is a scope's own. SPM and SKM outlive it, in a memory space of its Project."""

import functools
from pathlib import Path
from typing import Any

from django.conf import settings
from pydantic import Field

from apps.ids import new_id
from apps.knowledge import embedding
from apps.ledger import evidence
from apps.methods.contract.common import RetrieveMemory
from apps.methods.contract.config import Remembering
from apps.methods.contract.internagent import SaveMemory
from apps.methods.models import Artifact, Memory
from apps.methods.protocol.call import Call
from apps.methods.retrieval import recall
from apps.runners.daemon.filesystem.files import hash_file
from apps.schemas import Document

STORES = ("SPM", "TEM", "SKM")
RECALLED = 8
WEIGHTS = "model.safetensors"


class Saved(Document):
    memory_id: str
    memory_type: str


class Recollection(Document):
    memory_id: str = Field(description="read_artifact gives the whole record, and a write can cite it.")
    text: str
    similarity: float
    scope_id: str = Field(description="Where it was saved.")


class Retrieved(Document):
    memory_type: str
    empty: bool
    records: list[Recollection]
    not_yet_embedded: int
    embedding_model: str | None


class Embeddings(Document):
    model: str
    weights_sha256: str | None = Field(description="Null until the model has been fetched.")
    available: bool
    problem: str | None


def save_memory(call: Call, arguments: SaveMemory) -> Saved:
    record = arguments.record
    key = save(call, arguments.memory_type, record.text, call.cite_all(record.evidence_ids), record.as_sent())
    return Saved(memory_id=key, memory_type=arguments.memory_type)


def retrieve_memory(call: Call, arguments: RetrieveMemory) -> Retrieved:
    where, store = shelf(call, arguments.memory_type), arguments.memory_type
    if not Memory.objects.filter(shelf=where).exists():
        return Retrieved(memory_type=store, empty=True, records=[], not_yet_embedded=0, embedding_model=None)
    hits, uncovered = recall.nearest([where], arguments.query, RECALLED)
    for memory, _ in hits:
        bring(call, memory)
    return Retrieved(
        memory_type=store,
        empty=False,
        records=[
            Recollection(memory_id=m.key, text=m.text, similarity=near, scope_id=m.scope.name) for m, near in hits
        ],
        not_yet_embedded=uncovered,
        embedding_model=settings.EMBEDDING_MODEL,
    )


def save(
    call: Call, store: str, text: str, cited: list[dict[str, Any]], sent: dict[str, Any] | None = None, key: str = ""
) -> str:
    key = key or new_id("mem")
    record = {"memoryId": key, "memoryType": store, "scopeId": call.scope.name, "record": sent or {"text": text}}
    artifact = call.keep("memory", record | {"evidence": cited}, key)
    recall.put([Memory(shelf=shelf(call, store), key=key, scope=call.scope, artifact=artifact, text=text)])
    return key


def save_declared(call: Call) -> None:
    """Save the configuration's memories, each once in its memory space however many scopes declare it."""
    for declared in call.scope.config_as(Remembering).memories:
        key = f"mem_{evidence.digest(declared.plain())[:20]}"
        save(call, declared.type, declared.text, call.cite_all(["configuration"]), key=key)


def bring(call: Call, memory: Memory) -> Artifact:
    """A memory's artifact in this scope. Another scope's is adopted, so that this one can cite it."""
    theirs = memory.artifact
    if theirs.scope_id == call.scope.id:
        return call.show(theirs)
    return call.adopt(theirs.kind, theirs.content_id, theirs.size, theirs.subject)


def shelf(call: Call, store: str) -> str:
    if store in ("TEM", "sources"):
        return f"{store} {call.scope.id}"
    return f"{store} {call.scope.stream} {call.scope.config_as(Remembering).memory_space}"


def sizes(call: Call) -> dict[str, int]:
    return {store: Memory.objects.filter(shelf=shelf(call, store)).count() for store in STORES}


def embeddings() -> Embeddings:
    problem = embedding.why_unavailable() or embedding.problem()
    model = settings.EMBEDDING_MODEL
    weights = None if embedding.why_unavailable() else _weights_sha256(model)
    return Embeddings(model=model, weights_sha256=weights, available=not problem, problem=problem or None)


def _weights_sha256(model: str) -> str | None:
    """The hash of the model's weights if they are on this machine. It never starts a download."""
    from huggingface_hub import try_to_load_from_cache

    try:
        path = f"{model}/{WEIGHTS}" if model.startswith("/") else try_to_load_from_cache(model, WEIGHTS)
        return _hashed(path, Path(path).stat().st_ctime_ns) if isinstance(path, str) else None
    except (OSError, ValueError):  # the second, for a name that the hub could not have
        return None


@functools.cache
def _hashed(path: str, changed_at: int) -> str:
    """A file's hash, cached until the file changes, since it has hundreds of megabytes."""
    return hash_file(path)
