"""A client's way to a Session's workspace on the server, for files of any kind."""

import functools
import io
from pathlib import PurePosixPath

from django.conf import settings
from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from pydantic.alias_generators import to_camel
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.users import caller_of
from apps.doors.rest import BoundedJSONParser, arguments, operation, reply
from apps.doors.streams import FileView, download
from apps.projects import access, organise, uploads
from apps.projects.documents import FileComparison, FileListing, FileSet, SessionRecord, Upload, Written
from apps.projects.models import Role
from apps.runners.daemon.transfer import CHUNK
from apps.runners.daemon.wire import Parcel

BYTES = "application/octet-stream"


class DefaultSession(APIView):
    @operation("openDefaultSession", SessionRecord)
    def post(self, request: Request) -> Response:
        """Where your work goes when you name no Session. It is made if need be."""
        return reply(SessionRecord.of(organise.default_session(caller_of(request))))


class Listing(APIView):
    @operation("listWorkspace", FileListing, query={"path": str})
    def get(self, request: Request, id: str) -> Response:
        session = access.get_session(caller_of(request), id)
        return reply(FileListing.model_validate(uploads.listing(session, request.query_params.get("path") or ".")))


class Compare(APIView):
    @operation("compareWorkspace", FileComparison, takes=FileSet)
    def post(self, request: Request, id: str) -> Response:
        """Which of these files the workspace lacks."""
        session = access.get_session(caller_of(request), id)
        return reply(FileComparison(**uploads.compare(session, arguments(request, FileSet).as_files())))


class UploadFiles(APIView):
    @extend_schema(operation_id="uploadFiles", request={BYTES: OpenApiTypes.BINARY}, responses=Written)
    def post(self, request: Request, id: str) -> Response:
        """One line of JSON, `{"files": {path: [sha256, mode, size]}}`, then the files' bytes.

        They replace files of the same names, but for those listed under `keep`. First, the files listed under `remove`
        are deleted, and the `folders` are made.
        """
        session, body = access.get_session(caller_of(request), id, Role.EDITOR), request._request
        line = io.BytesIO(body.readline(settings.DATA_UPLOAD_MAX_MEMORY_SIZE + 1))
        given = Upload.parse(BoundedJSONParser().parse(line), to_camel)
        size = sum(size for _, _, size in given.files.values())
        parcel = Parcel(size, iter(functools.partial(body.read, CHUNK), b""))
        uploads.receive(caller_of(request), session, given, parcel)
        return reply(Written(workspace=str(session.workspace), files=len(given.files)))


class DownloadFiles(FileView):
    @extend_schema(operation_id="downloadFiles", request=FileSet, responses={(200, BYTES): OpenApiTypes.BINARY})
    def post(self, request: Request, id: str) -> StreamingHttpResponse:
        """The bytes of listed files, end to end."""
        session = access.get_session(caller_of(request), id)
        return download(*uploads.send(session, arguments(request, FileSet).as_files()), name="files")

    @operation("downloadFile", OpenApiTypes.BINARY, query={"path": str})
    def get(self, request: Request, id: str) -> StreamingHttpResponse:
        session, path = access.get_session(caller_of(request), id), request.query_params.get("path", "")
        return download(*uploads.send_one(session, path), name=PurePosixPath(path).name)
