"""How a command reaches its lab: in this process, or over HTTP when SCIENCEDISCOVERY_URL names a server."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

from apps.api.declare import operation_of
from apps.schemas import Arguments
from sciencediscovery import startup
from sciencediscovery.cli.transport.base import Progress, Reply, Request, Transport, is_remote, server_url

__all__ = ["Progress", "Reply", "call", "default_session", "download", "is_remote", "sent", "server_url", "transport"]


@functools.cache
def transport() -> Transport:
    if is_remote():
        from sciencediscovery.cli.transport.http import HttpTransport

        return HttpTransport(server_url())
    startup.prepare()
    from sciencediscovery.cli.transport.local import LocalTransport

    return LocalTransport()


def call(kind: type[Arguments], /, **given: Any) -> Reply:
    """Takes the subjects' ids, the arguments, and the optional fields of a Request."""
    request = _request(kind, given)
    return transport().call(request)


def download(kind: type[Arguments], /, **given: Any) -> Iterator[bytes]:
    """A refusal is raised here, before the caller has overwritten anything."""
    request = _request(kind, given)
    chunks = transport().download(request)
    return itertools.chain([next(chunks, b"")], chunks)


def default_session() -> Reply:
    from apps.api.operations.projects import OpenDefaultSession

    return call(OpenDefaultSession)


def sent(**flags: Any) -> dict[str, Any]:
    """Those that were given."""
    return {name: value for name, value in flags.items() if value is not None}


def _request(kind: type[Arguments], given: dict[str, Any]) -> Request:
    operation = operation_of(kind)
    ids = {name: given.pop(name) for name in operation.subjects}
    extras = given.keys() & {"wait_seconds", "file", "max_rows", "progress"} - kind.model_fields.keys()
    options = {name: given.pop(name) for name in extras}
    return Request(
        operation, ids, given if "unparsed" in operation.options else kind.parse(given, operation.flag), **options
    )
