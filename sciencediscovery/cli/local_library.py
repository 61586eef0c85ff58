"""A Project's library in this machine's data directory."""

from apps.accounts.users import console_caller
from apps.knowledge import embedding, library, search
from apps.knowledge.arguments import AddArguments, SearchArguments
from apps.knowledge.documents import DocumentRecord
from apps.projects.models import Project
from apps.projects.organise import named_project
from apps.runners import supervise
from sciencediscovery.cli import output
from sciencediscovery.cli.lab import Reply


class LocalLibrary:
    def __init__(self, project_id: str | None) -> None:
        self._caller = console_caller()
        self._project = named_project(self._caller, project_id)

    def add(self, arguments: AddArguments, content: bytes) -> Reply:
        return DocumentRecord.of(library.add(self._caller, self._project, arguments, content)).plain()

    def documents(self) -> list[Reply]:
        return [DocumentRecord.of(document).plain() for document in library.documents_of(self._project)]

    def remove(self, document_id: str) -> None:
        library.remove(self._caller, self._project, library.get_document(self._project, document_id))

    def search(self, given: SearchArguments) -> Reply:
        if given.relevance_method != "lexical":
            embed_without_server(self._project)
        return search.search(self._project, given.query, given.relevance_method, given.limit).plain()


def embed_without_server(project: Project) -> None:
    if library.documents_of(project).exists() and not supervise.is_running():
        with output.progress() as tell:
            embedding.catch_up(lambda document: tell(lambda: f"Embedding {document}"))
