"""A Project's library: add and remove documents. The handbook is part of every one."""

import functools
import hashlib
from pathlib import Path

from django.db import transaction
from django.db.models import QuerySet, Sum

from apps.accounts.users import Caller
from apps.errors import Conflict, NotFound
from apps.knowledge import fulltext
from apps.knowledge.arguments import AddArguments
from apps.knowledge.models import HANDBOOK, Document, Passage
from apps.knowledge.rules import passages, reading
from apps.ledger import events, evidence, queue
from apps.ledger.models import Duty
from apps.projects import access
from apps.projects.models import Project, Role
from apps.version import __version__

MAX_PASSAGES, MAX_DOCUMENTS = 200_000, 10_000  # in one library


def documents_of(project: Project) -> QuerySet[Document]:
    """The current version of each document in the Project's library, the handbook included."""
    _shelve_handbook()
    return Document.objects.filter(shelf__in=[project.id, HANDBOOK], current=True)


def get_document(project: Project, document_id: str) -> Document:
    """A document of the library by its id, whether or not it is the current version."""
    if document := Document.objects.filter(shelf__in=[project.id, HANDBOOK], pk=document_id).first():
        return document
    raise NotFound("document_not_found", f"This library has no document with the id {document_id!r}.")


def add(caller: Caller, project: Project, arguments: AddArguments, content: bytes) -> Document:
    """Add a document, or a new version of one. Adding the same content again changes nothing."""
    access.require(caller, project, Role.EDITOR)
    return _add(Document(project=project, shelf=project.id, added_by=caller.user), arguments, content, caller)


@transaction.atomic
def remove(caller: Caller, project: Project, document: Document) -> None:
    access.require(caller, project, Role.EDITOR)
    if document.project_id is None:
        raise Conflict("document_built_in", "The handbook ships with the server, and cannot be removed.")
    if _retire(Document.objects.filter(pk=document.pk)):
        events.append(project.id, document.id, "document.removed", caller, name=document.name)


def _add(document: Document, given: AddArguments, content: bytes, by: Caller | None) -> Document:
    text = reading.text_of(given.name, content)
    if not (cuts := list(passages.cut(text, reading.form_of(given.name)))):
        raise reading.refusal(given.name, "has no text")
    document.skipped_pages = passages.skipped_pages(text, reading.form_of(given.name))
    sha256, shelf = evidence.store(content), Document.objects.filter(shelf=document.shelf)
    with transaction.atomic():
        Duty.objects.select_for_update().get_or_create(name=f"shelf {document.shelf}")
        versions = shelf.filter(name=given.name)
        last = versions.filter(current=True).first()
        source = given.source or (last.source if last else "")
        if last and (last.content_id, last.source, last.version) == (sha256, source, given.version or last.version):
            if last.skipped_pages != document.skipped_pages:  # an upgrade cannot tell those at a file's end
                last.skipped_pages = document.skipped_pages
                last.save(update_fields=["skipped_pages"])
            return last
        others = shelf.filter(current=True).exclude(name=given.name)
        held = others.aggregate(passages=Sum("passage_count", default=0))["passages"]
        if held + len(cuts) > MAX_PASSAGES or others.count() >= MAX_DOCUMENTS:
            most = f"{MAX_DOCUMENTS:,} documents and {MAX_PASSAGES:,} passages"
            raise Conflict("library_full", f"{given.name} does not fit. A library holds at most {most}.")
        _retire(versions)
        document.name, document.source, document.content_id = given.name, source, sha256
        document.version, document.passage_count = given.version or str(versions.count() + 1), len(cuts)
        document.save(force_insert=True)
        rows = Passage.objects.bulk_create(
            Passage(
                document=document,
                number=number,
                heading=cut.heading,
                page=cut.page,
                start=cut.start,
                text=text[cut.start : cut.end],
            )
            for number, cut in enumerate(cuts, 1)
        )
        fulltext.add(document.shelf, ((row.pk, f"{row.heading} {row.text}") for row in rows))
        events.append(document.shelf, document.id, "document.added", by, name=document.name, version=document.version)
        queue.enqueue("knowledge.embed", document.id)
    return document


def _retire(documents: QuerySet[Document]) -> int:
    for document in documents.filter(current=True):
        fulltext.remove(document.id)
        document.passages.only("id").delete()
    return documents.filter(current=True).update(current=False)


def _shelve_handbook() -> None:
    """Bring the stored handbook in line with the files that this release ships."""
    shelved = dict(Document.objects.filter(shelf=HANDBOOK, current=True).values_list("name", "content"))
    for name, (sha256, content) in _handbook().items():
        if shelved.pop(name, None) != sha256:
            given = AddArguments(name=name, source="The ScienceDiscovery handbook", version=__version__)
            _add(Document(shelf=HANDBOOK), given, content, None)
    if shelved:
        with transaction.atomic():
            _retire(Document.objects.filter(shelf=HANDBOOK, name__in=shelved))


@functools.cache
def _handbook() -> dict[str, tuple[str, bytes]]:
    contents = {
        f"handbook/{path.name}": path.read_bytes() for path in sorted(Path(__file__).with_name("handbook").glob("*.md"))
    }
    return {name: (hashlib.sha256(content).hexdigest(), content) for name, content in contents.items()}
