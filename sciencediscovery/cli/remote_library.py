"""A Project's library on the server that SCIENCEDISCOVERY_URL names."""

from apps.knowledge.arguments import AddArguments, SearchArguments
from sciencediscovery.cli.client import Client, part
from sciencediscovery.cli.lab import Reply


class RemoteLibrary:
    def __init__(self, client: Client, project_id: str | None) -> None:
        self._client, self._route = client, client.project_route(project_id)

    def add(self, arguments: AddArguments, content: bytes) -> Reply:
        form = arguments.model_dump(exclude_none=True)
        return self._client.once("POST", f"{self._route}/documents", data=form, files={"file": ("document", content)})

    def documents(self) -> list[Reply]:
        return self._client.rows(f"{self._route}/documents")[1]

    def remove(self, document_id: str) -> None:
        with self._client.stream("DELETE", f"{self._route}/documents/{part(document_id)}"):
            pass

    def search(self, given: SearchArguments) -> Reply:
        return self._client.post(f"{self._route}/library/search", given.plain(), repeatable=True)
