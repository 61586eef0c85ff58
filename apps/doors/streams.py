from collections.abc import AsyncIterator, Iterator
from typing import Any

from asgiref.sync import sync_to_async
from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header
from rest_framework.request import Request
from rest_framework.views import APIView


def download(size: int, chunks: Iterator[bytes], *, name: str) -> StreamingHttpResponse:
    """Asynchronous, since under ASGI Django would read a plain iterator whole before it sent any."""

    async def one_by_one() -> AsyncIterator[bytes]:
        while (chunk := await sync_to_async(lambda: next(chunks, None), thread_sensitive=False)()) is not None:
            yield chunk

    disposition = content_disposition_header(True, "".join(filter(str.isprintable, name)))
    headers = {"Content-Length": str(size), "Content-Disposition": str(disposition)}
    return StreamingHttpResponse(one_by_one(), content_type="application/octet-stream", headers=headers)


class FileView(APIView):
    """Its reply is a file, whatever the caller accepts. A refusal is still JSON."""

    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        return super().perform_content_negotiation(request, force=True)
