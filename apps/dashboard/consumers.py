"""Tells an open page that something has changed. The page then fetches itself again, through the usual checks."""

import asyncio
import contextlib
import random
from collections.abc import Callable
from typing import Any

from channels.auth import get_user
from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncJsonWebsocketConsumer
from channels.security.websocket import WebsocketDenier
from django.conf import settings
from django.contrib.auth.models import AnonymousUser
from django.contrib.sessions.backends.db import SessionStore
from django.db import DatabaseError
from django.db.models import QuerySet
from django.urls import path, re_path

from apps.accounts.models import User
from apps.accounts.users import Caller
from apps.agents.access import visible_tasks
from apps.campaigns.access import visible_campaigns
from apps.experiments.access import visible_experiments
from apps.ledger.events import ACCESS
from apps.methods.access import visible_scopes
from apps.projects.access import visible_projects
from apps.runners.models import LAB

RECHECK_SECONDS = (30, 60)  # spread, since all pages connect at once after a restart
# What a page can listen to: who may see which, and where its Project's id is.
WATCHABLE: dict[str, tuple[Callable[[Caller], QuerySet[Any]], str]] = {
    "projects": (visible_projects, "id"),
    "campaigns": (visible_campaigns, "session__project"),
    "scopes": (visible_scopes, "session__project"),
    "tasks": (visible_tasks, "project"),
    "experiments": (visible_experiments, "task__project"),
}


class Changes(AsyncJsonWebsocketConsumer):  # type: ignore[misc]
    async def __call__(self, scope: dict[str, Any], *streams: Any) -> None:
        self.target: dict[str, str] = scope["url_route"]["kwargs"]
        rechecking = asyncio.create_task(self._close_once_refused())
        try:
            await super().__call__(scope, *streams)
        finally:
            rechecking.cancel()

    async def connect(self) -> None:
        await (self.accept() if await self._check() else self.close())

    async def dispatch(self, message: dict[str, str]) -> None:
        """Handle notices directly. Channels would first close old connections, on a thread that all sockets share."""
        await (self.changed(message) if message["type"] == "changed" else super().dispatch(message))

    async def receive(self, *args: Any, **kwargs: Any) -> None:
        """Ignore incoming messages: pages only listen."""

    async def changed(self, message: dict[str, str]) -> None:
        access_changed = message["kind"] in ("member.changed", "project.created")
        if access_changed and not await self._check():
            await self.close()
        elif message["stream"] in self.streams or self._is_lab_news(message):
            await self.send_json({"kind": message["kind"], "subject": message["subject"]})

    def _is_lab_news(self, message: dict[str, str]) -> bool:
        """Whether to pass on a lab-wide event. Only news of Runners and of platform trouble goes to all pages."""
        everywhere = message["kind"].startswith(("runner.", "platform.trouble"))
        return message["stream"] == LAB and (not self.target or everywhere)

    async def _close_once_refused(self) -> None:
        """Recheck access on a timer, since a sign-out has no event, and notices must not wait for the database."""
        with contextlib.suppress(DatabaseError):
            while await asyncio.sleep(random.uniform(*RECHECK_SECONDS), True) and await self._check():
                pass
        await self.close()

    async def _check(self) -> bool:
        # The session is loaded each time, so that a sign-out is noticed.
        session = SessionStore(self.scope["cookies"].get(settings.SESSION_COOKIE_NAME))
        user = await get_user({"session": session})
        self.streams = await _streams(user, **self.target)
        if not isinstance(user, User) or (self.target and not self.streams):
            return False
        for group in {LAB, *([self.target["subject"]] if self.target else [ACCESS, *self.streams])} - {*self.groups}:
            self.groups.append(group)
            await self.channel_layer.group_add(group, self.channel_name)
        return True


@database_sync_to_async  # type: ignore[untyped-decorator]
def _streams(user: User | AnonymousUser, kind: str = "projects", subject: str | None = None) -> set[str]:
    if not isinstance(user, User):
        return set()
    visible, project = WATCHABLE[kind]
    rows = visible(Caller(user))
    return set((rows.filter(pk=subject) if subject else rows).values_list(project, flat=True))


websocket_routes = [
    path("ws/overview", Changes.as_asgi()),
    *(path(f"ws/{kind}/<slug:subject>", Changes.as_asgi(), {"kind": kind}) for kind in WATCHABLE),
    re_path("", WebsocketDenier.as_asgi()),
]
