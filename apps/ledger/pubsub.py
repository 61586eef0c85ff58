"""Publish and subscribe through Redis. Any message may be lost, so subscribers also poll."""

import contextlib
import functools
import logging
import socket
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any
from urllib.parse import unquote, urlsplit

from django.conf import settings
from django.db import transaction

logger = logging.getLogger(__name__)


def publish(groups: Iterable[str], message: dict[str, Any]) -> None:
    """After the commit, tell the websockets and the waiting requests in these groups."""

    def send() -> None:
        from channels.layers import get_channel_layer

        # What the layer's `group_send` does. That queues every thread's messages behind one lock on the event loop,
        # which in a busy web process holds them up for seconds. A test pins the format against the library.
        packed = get_channel_layer().serialize(message)
        with _publisher(settings.REDIS_URL).pipeline(transaction=False) as pipeline:
            for group in groups:
                pipeline.publish(_channel(group), packed)
            pipeline.execute()

    after_commit(send)


class Subscription:
    """Listens to some groups' messages. While Redis is absent, or once it has failed, `wait` does nothing."""

    def __init__(self, groups: Collection[str]) -> None:
        self._pubsub: Any = None
        if groups and redis_is_listening():
            with self._closed_on_failure():
                # A client of its own, so that waiting requests cannot use up the publisher's pool of connections.
                self._pubsub = _client(settings.REDIS_URL).pubsub()
                self._pubsub.subscribe(*map(_channel, groups))
            self.wait(1)  # for Redis to confirm, after which no message is missed

    def wait(self, seconds: float) -> None:
        """Wait up to `seconds` for a message, then discard all that have arrived."""
        if self._pubsub:
            with self._closed_on_failure():
                while self._pubsub.get_message(timeout=seconds):
                    seconds = 0

    def close(self) -> None:
        if self._pubsub:
            self._pubsub.close()
            self._pubsub = None

    @contextlib.contextmanager
    def _closed_on_failure(self) -> Iterator[None]:
        from redis import RedisError

        try:
            yield
        except RedisError as error:
            logger.warning("A subscription to Redis failed: %s", error)
            self.close()


def redis_is_listening() -> bool:
    """Test with a bare socket, so that a CLI with no server neither imports the Redis clients nor waits on retries."""
    url = urlsplit(settings.REDIS_URL)
    with contextlib.suppress(OSError):
        if url.scheme == "unix":
            with socket.socket(socket.AF_UNIX) as probe:
                probe.connect(unquote(url.path))
        else:
            socket.create_connection((url.hostname, url.port or 6379), timeout=1).close()
        return True
    return False


def after_commit(send: Callable[[], object]) -> None:
    """Send something to Redis once the transaction has committed. A failure is only logged."""

    def attempt() -> None:
        try:
            if redis_is_listening():
                send()
        except Exception as error:
            logger.warning("A message did not reach Redis: %s", error)

    transaction.on_commit(attempt)


def _channel(group: str) -> str:
    """The name that channels-redis gives a group's channel."""
    return f"{settings.CHANNEL_PREFIX}__group__{group}"


def _client(url: str) -> Any:
    from redis import Redis

    return Redis.from_url(url, socket_timeout=5, socket_connect_timeout=1)


_publisher = functools.cache(_client)
