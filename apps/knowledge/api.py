from django.http import FileResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.users import caller_of
from apps.doors.pages import form_values
from apps.doors.rest import Error, arguments, listing, operation, paged, reply
from apps.doors.streams import FileView
from apps.errors import Invalid
from apps.knowledge import library, search, uploads
from apps.knowledge.arguments import SearchArguments
from apps.knowledge.documents import DocumentRecord, Found
from apps.ledger import evidence
from apps.projects.access import get_project
from apps.projects.models import Role

FORM = {
    "file": {"type": "string", "format": "binary"},
    **{name: {"type": "string"} for name in ("name", "source", "version")},
}


class Documents(APIView):
    parser_classes = [MultiPartParser]

    @listing("listDocuments", DocumentRecord)
    def get(self, request: Request, id: str) -> Response:
        return paged(request, library.documents_of(get_project(caller_of(request), id)), DocumentRecord.of)

    @extend_schema(
        operation_id="addDocument",
        request={"multipart/form-data": {"type": "object", "properties": FORM, "required": ["file"]}},
        responses={201: DocumentRecord, "4XX": Error},
    )
    def post(self, request: Request, id: str) -> Response:
        """Markdown, text or PDF. One of the same name becomes an earlier version. The same again changes nothing."""
        project = get_project(caller_of(request), id, Role.EDITOR)
        if len(request.FILES.getlist("file")) != 1:
            raise Invalid("invalid_arguments", "Send a multipart form with one `file`: curl -F file=@notes.md.")
        document = uploads.add(caller_of(request), project, request.FILES.getlist("file")[0], form_values(request))
        return reply(DocumentRecord.of(document), 201)


class OneDocument(APIView):
    @operation("getDocument", DocumentRecord)
    def get(self, request: Request, id: str, document: str) -> Response:
        return reply(DocumentRecord.of(library.get_document(get_project(caller_of(request), id), document)))

    @operation("removeDocument", status=204)
    def delete(self, request: Request, id: str, document: str) -> Response:
        """It is no longer searched. Its bytes stay, since results may cite them."""
        project = get_project(caller_of(request), id)
        library.remove(caller_of(request), project, library.get_document(project, document))
        return Response(status=204)


class Content(FileView):
    @operation("downloadDocument", OpenApiTypes.BINARY)
    def get(self, request: Request, id: str, document: str) -> FileResponse:
        found = library.get_document(get_project(caller_of(request), id), document)
        file, kind = evidence.open_checked(found.content_id), "application/octet-stream"
        return FileResponse(file, as_attachment=True, filename=found.name.rpartition("/")[2], content_type=kind)


class Search(APIView):
    @operation("searchLibrary", Found, takes=SearchArguments)
    def post(self, request: Request, id: str) -> Response:
        project, given = get_project(caller_of(request), id), arguments(request, SearchArguments)
        return reply(search.search(project, given.query, given.relevance_method, given.limit))
