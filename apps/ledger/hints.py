"""Everything that goes through Redis. It is only ever a hint: a sweep does the work anyway, and pages catch up."""

import contextlib
import functools
import logging
import socket
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import unquote, urlsplit

from django.conf import settings
from django.db import transaction
from django.utils.module_loading import import_string

logger = logging.getLogger(__name__)


def load_queue() -> Any:
    """A process with threads calls this first: while Celery is being imported, `isinstance` can fail in any other."""
    return import_string(settings.TASK_QUEUE)


def nudge(task: str, row_id: str) -> None:
    """After the commit, ask a worker to look at a row."""
    _after_commit(lambda: load_queue().send_task(task, args=[row_id], retry=False))


def broadcast(groups: Iterable[str], message: dict[str, Any]) -> None:
    """After the commit, tell the websockets in these groups."""

    def send() -> None:
        from channels.layers import get_channel_layer

        # What the layer's `group_send` does. That queues every thread's messages behind one lock on the event loop,
        # which in a busy web process holds them up for seconds.
        packed = get_channel_layer().serialize(message)
        with _redis(settings.REDIS_URL).pipeline(transaction=False) as pipeline:
            for group in groups:
                pipeline.publish(f"{settings.CHANNEL_PREFIX}__group__{group}", packed)
            pipeline.execute()

    _after_commit(send)


def redis_is_listening() -> bool:
    """A bare connect, so that a CLI with no server neither loads the Redis clients nor sits out their retries."""
    url = urlsplit(settings.REDIS_URL)
    with contextlib.suppress(OSError):
        if url.scheme == "unix":
            with socket.socket(socket.AF_UNIX) as probe:
                probe.connect(unquote(url.path))
        else:
            socket.create_connection((url.hostname, url.port or 6379), timeout=1).close()
        return True
    return False


@functools.cache
def _redis(url: str) -> Any:
    from redis import Redis

    return Redis.from_url(url, socket_timeout=5, socket_connect_timeout=1)


def _after_commit(send: Callable[[], object]) -> None:
    def attempt() -> None:
        try:
            if redis_is_listening():
                send()
        except Exception as error:
            logger.warning("A hint did not reach Redis: %s", error)

    transaction.on_commit(attempt)
