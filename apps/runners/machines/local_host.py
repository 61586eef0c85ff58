"""In a lab on several machines, `local` is one of them. Its supervisor serves that Runner to the others' processes."""

import contextlib
import socket
import threading
from collections.abc import Iterator
from urllib.parse import urlsplit

from django.conf import settings
from django.utils.crypto import salted_hmac

from apps.accounts import vault
from apps.errors import Conflict
from apps.runners.models import LOCAL, Host
from apps.version import __version__


def is_here() -> bool:
    return settings.LOCAL_HOST in ("", socket.gethostname())


def require_here(what: str) -> None:
    if not is_here():
        message = f"{what} only on {settings.LOCAL_HOST}, the lab's LOCAL_HOST. This is {socket.gethostname()}."
        raise Conflict("not_local_host", message)


def as_remote(problem: str = "") -> Host:
    """The local Runner as an unsaved Host, through which the lab's other machines reach it."""
    url, state = urlsplit(settings.LOCAL_RUNNER_URL), Host.State.UNREACHABLE if problem else Host.State.CONNECTED
    way = {"kind": Host.Kind.DIRECT, "protocol": "http", "address": url.hostname, "port": url.port}
    return Host(id=LOCAL, name=LOCAL, sealed_secrets=vault.seal({"token": _key()}), state=state, problem=problem, **way)


@contextlib.contextmanager
def serving() -> Iterator[None]:
    require_here("The supervisor runs")
    if not settings.LOCAL_HOST:
        yield
        return
    from apps.runners.daemon import serve

    host = as_remote()
    service = serve.Service(str(settings.HOME / "runner"), _key(), __version__, str(settings.EVIDENCE_ROOT))
    try:
        server = serve.listen(host.address, host.port, service)
    except OSError as error:
        raise Conflict("address_unavailable", f"Cannot listen at {settings.LOCAL_RUNNER_URL}: {error}.") from error
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield
        server.shutdown()


def _key() -> str:
    return salted_hmac("local runner", "key", algorithm="sha256").hexdigest()
