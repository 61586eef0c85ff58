"""ASGI middleware that refuses requests before Django sees them."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from channels.auth import get_user
from channels.db import database_sync_to_async
from channels.security.websocket import WebsocketDenier
from django.conf import settings
from django.contrib.sessions.backends.db import SessionStore
from django.http import parse_cookie

from apps import outages
from apps.accounts import tokens
from apps.errors import Refusal, TooLarge
from apps.web import origins

App = Callable[[Any, Any, Any], Awaitable[None]]


def own_pages_only(sockets: App) -> App:
    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        headers = _headers(scope)
        if tokens.is_agent_header(headers.get("authorization", "")):
            await receive()  # the request to connect
            await _refuse(send, tokens.ONLY_FOR_MCP, "websocket.http.response")
            return
        is_ours = origins.is_ours(headers.get("origin", ""), headers.get("host", ""))
        await (sockets if is_ours else WebsocketDenier.as_asgi())(scope, receive, send)

    return guarded


def large_bodies_need_a_user(django: App) -> App:
    """Refuse a large anonymous body. Django stores a body before it authenticates, so anyone could fill the disk."""

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        bytes_left = settings.DATA_UPLOAD_MAX_MEMORY_SIZE

        async def counted() -> Any:
            nonlocal bytes_left
            message = await receive()
            was_small, bytes_left = bytes_left >= 0, bytes_left - len(message.get("body", b""))
            if was_small and bytes_left < 0 and not await _has_user(_headers(scope)):
                refusal = TooLarge("request_too_large", "Without a user, a request may hold at most 32 MiB.")
                await _refuse(send, refusal)
                return {"type": "http.disconnect"}
            return message

        await django(scope, counted, send)

    return guarded


def bodies_need_room(django: App) -> App:
    """Explain a full disk. Django spools a large body to a file before any of its own error handlers apply."""

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        message: dict[str, Any] = {}

        async def remembered() -> Any:
            nonlocal message
            message = await receive()
            return message

        try:
            await django(scope, remembered, send)
        except OSError as error:
            if not outages.lacks_room(error):
                raise
            while message.get("more_body"):  # a client reads no reply until it has sent everything
                await remembered()
            if message.get("type") != "http.disconnect":
                await _refuse(send, outages.DiskFull())

    return guarded


async def _refuse(send: Any, refusal: Refusal, kind: str = "http.response") -> None:
    headers = [(b"content-type", b"application/json"), (b"connection", b"close")]
    await send({"type": f"{kind}.start", "status": refusal.http_status, "headers": headers})
    await send({"type": f"{kind}.body", "body": json.dumps(refusal.document()).encode()})


async def _has_user(headers: dict[str, str]) -> bool:
    if secret := headers.get("authorization", "").partition(" ")[2].strip():
        return await database_sync_to_async(tokens.authenticate)(secret) is not None
    session = SessionStore(parse_cookie(headers.get("cookie", "")).get(settings.SESSION_COOKIE_NAME))
    return bool((await get_user({"session": session})).is_authenticated)


def _headers(scope: Any) -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
