from apps.api.calls import Call, Page
from apps.api.files import File
from apps.api.operations import knowledge as ops
from apps.errors import Invalid
from apps.knowledge import library, search, uploads
from apps.knowledge.models import Document
from apps.knowledge.schemas import DocumentRecord, Found
from apps.ledger import evidence
from apps.projects.models import Project


def list_documents(call: Call[ops.ListDocuments], project: Project) -> Page[DocumentRecord]:
    return Page(library.documents_of(project), DocumentRecord.of)


def add_document(call: Call[ops.AddDocument], project: Project) -> DocumentRecord:
    if call.file is None:
        raise Invalid("invalid_arguments", "Send a multipart form with one `file`: curl -F file=@notes.md.")
    return DocumentRecord.of(uploads.add(call.caller, project, *call.file, call.data))


def get_document(call: Call[ops.GetDocument], project: Project, document: Document) -> DocumentRecord:
    return DocumentRecord.of(document)


def download_document(call: Call[ops.DownloadDocument], project: Project, document: Document) -> File:
    return File.of(document.name.rpartition("/")[2], evidence.read(document.content_id))


def remove_document(call: Call[ops.RemoveDocument], project: Project, document: Document) -> None:
    library.remove(call.caller, project, document)


def search_library(call: Call[ops.SearchLibrary], project: Project) -> Found:
    return search.search(project, call.arguments.query, call.arguments.relevance_method, call.arguments.limit)
