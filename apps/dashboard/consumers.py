"""The socket of an open page. The browser sends the page's address, and is then sent each change of its HTML."""

import asyncio
from collections.abc import Callable
from typing import Any

from channels.auth import get_user
from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncWebsocketConsumer
from channels.security.websocket import WebsocketDenier
from django.conf import settings
from django.contrib.sessions.backends.db import SessionStore
from django.db.models import QuerySet
from django.urls import path, re_path

from apps.accounts.models import User
from apps.accounts.users import Caller
from apps.agents.access import visible_tasks
from apps.campaigns.access import visible_campaigns
from apps.dashboard.live import rights
from apps.dashboard.live.sharing import Viewer
from apps.experiments.access import visible_experiments
from apps.methods.access import visible_scopes
from apps.projects.access import visible_projects

MAX_ADDRESS = 16_384  # characters
# What a page can follow, and who may see which.
WATCHABLE: dict[str, Callable[[Caller], QuerySet[Any]]] = {
    "projects": visible_projects,
    "campaigns": visible_campaigns,
    "scopes": visible_scopes,
    "tasks": visible_tasks,
    "experiments": visible_experiments,
}


class PageSocket(AsyncWebsocketConsumer):  # type: ignore[misc]
    channel_layer_alias = None  # the shared page listens, once for all its sockets
    viewer: Viewer | None = None

    async def __call__(self, *arguments: Any) -> None:
        self.outbox = asyncio.Queue[str | int]()
        sending = asyncio.create_task(self._send_outbox())
        try:
            await super().__call__(*arguments)
        finally:
            sending.cancel()
            if self.viewer:
                self.viewer.leave()

    async def connect(self) -> None:
        self.session_key = self.scope["cookies"].get(settings.SESSION_COOKIE_NAME)
        self.followed = self.scope["url_route"]["kwargs"]
        user = await get_user({"session": SessionStore(self.session_key)})
        self.access = await _access(self.session_key, user, **self.followed) if isinstance(user, User) else None
        await (self.accept() if self.access else self.close())

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        if self.viewer or not self.access or not text_data or len(text_data) > MAX_ADDRESS:
            await self.close()
            return
        self.viewer = Viewer(text_data, self.followed.get("subject"), self.session_key, self.access, self.outbox)
        self.viewer.join()

    async def _send_outbox(self) -> None:
        try:
            while isinstance(item := await self.outbox.get(), str):
                await self.send(item)
            await self.close(item)
        except (OSError, RuntimeError):  # how servers say that the browser has gone
            pass


@database_sync_to_async  # type: ignore[untyped-decorator]
def _access(session_key: str, user: User, kind: str = "", subject: str = "") -> rights.Access | None:
    if kind and not WATCHABLE[kind](Caller(user)).filter(pk=subject).exists():
        return None
    return rights.current({session_key: user}).get(session_key)


websocket_routes = [
    path("ws/overview", PageSocket.as_asgi()),
    *(path(f"ws/{kind}/<slug:subject>", PageSocket.as_asgi(), {"kind": kind}) for kind in WATCHABLE),
    re_path("", WebsocketDenier.as_asgi()),
]
