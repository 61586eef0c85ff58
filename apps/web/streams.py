from collections.abc import AsyncIterator, Iterator

from asgiref.sync import sync_to_async
from django.http import HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.utils.http import content_disposition_header


def download(size: int, chunks: Iterator[bytes], *, name: str, text: str | None = None) -> HttpResponseBase:
    """`text` is the media type of a file that is UTF-8, and small enough to hold in memory."""
    headers = {"Content-Disposition": str(content_disposition_header(True, "".join(filter(str.isprintable, name))))}
    if text:
        return HttpResponse(b"".join(chunks), content_type=f"{text}; charset=utf-8", headers=headers)

    async def one_by_one() -> AsyncIterator[bytes]:  # under ASGI, Django would read a plain iterator whole first
        while (chunk := await sync_to_async(lambda: next(chunks, None), thread_sensitive=False)()) is not None:
            yield chunk

    headers["Content-Length"] = str(size)
    return StreamingHttpResponse(one_by_one(), content_type="application/octet-stream", headers=headers)
