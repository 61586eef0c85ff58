"""The open pages of this process. Each is rendered once for all who have it open with the same rights."""

import asyncio
import contextlib
import json
import logging
import random
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from channels.layers import get_channel_layer
from redis import RedisError

from apps import outages
from apps.dashboard.live import delta, rendering, rights, updates
from apps.errors import Refusal
from apps.ledger.events import ACCESS, ACCOUNTS
from apps.runners.models import LAB
from apps.web.regions import PAGE, Region

GATHER_SECONDS = 0.15  # from an event to the render, so that the rest of its burst is included
PAUSE_SECONDS = 0.3  # after a render, before the next burst is gathered
GROWING_SECONDS = 2  # between renders of a part marked data-growing, such as a log that has no events
REFRESH_SECONDS = (30, 60)  # between whole renders, for lost events and for ages. Spread, as pages reconnect together
MAX_UNSENT = 100  # messages, after which a browser that does not read is dropped
BUSY_PAGES = 8  # from this many on, dashboards are rendered in a process of their own. They wait for no remote machine
DASHBOARDS = re.compile(r"/((projects|sessions)/\w+)?(\?.*)?")
SIGNED_OUT, NO_ACCESS, TRY_AGAIN = 4401, 4403, 4500  # the codes with which a socket is closed
FOR_ALL_PAGES = ("runner.", "platform.trouble")  # of the lab's own events. The rest go only to lab-wide pages
FOR_REGIONS_ONLY = ("platform.polled",)  # too frequent to render a whole page for
GROWING, NO_PROGRESS = (re.compile(rf"<[^<>]* data-{name}\b") for name in ("growing", "no-progress"))

logger = logging.getLogger(__name__)
_pages: dict["Key", "SharedPage"] = {}


@dataclass(eq=False)
class Viewer:
    """One socket."""

    address: str
    subject: str | None  # whose events it follows, or None for those of all its user's Projects
    session_key: str
    access: rights.Access
    outbox: asyncio.Queue[str | int] = field(default_factory=asyncio.Queue)  # messages, and at last a closing code
    page: "SharedPage | None" = None
    is_personal: bool = False  # its page has shown something about the user, and so is not shared with others
    is_current: bool = False  # it has all that its page has sent

    def join(self) -> None:
        self.leave()
        key = Key(self.address, self.subject, self.access.rights, self.access.user.pk if self.is_personal else None)
        if key not in _pages:
            _pages[key] = SharedPage(key)
        self.page, self.is_current = _pages[key], False
        self.page.add(self)

    def leave(self) -> None:
        if self.page:
            self.page.remove(self)
            self.page = None

    def send(self, message: str) -> None:
        if self.outbox.qsize() < MAX_UNSENT:
            self.outbox.put_nowait(message)
        else:
            self.close(TRY_AGAIN)

    def close(self, code: int) -> None:
        self.leave()
        self.outbox.put_nowait(code)


class Key(NamedTuple):
    address: str
    subject: str | None
    rights: rights.Rights
    user_id: int | None


class SharedPage:
    def __init__(self, key: Key) -> None:
        self.key = key
        self._viewers: list[Viewer] = []
        self._html: dict[str, str] = {}  # each part, as it was last sent
        self._regions: dict[str, Region] = {}
        self._growing: set[str] = set()
        self._shows_progress = True
        self._stale: set[str] = set()
        self._access_changed = False
        self._refresh_at = self._grow_at = 0.0
        self._cpu_seconds = 0.0  # of the last render. A costly page pauses for longer, to leave time for agents
        self._woken = asyncio.Event()
        self._task = asyncio.create_task(self._run())

    def add(self, viewer: Viewer) -> None:
        """The page is rendered again for a newcomer, whose own copy may be newer than ours."""
        self._viewers.append(viewer)
        self._stale.add(PAGE)
        self._woken.set()

    def remove(self, viewer: Viewer) -> None:
        self._viewers.remove(viewer)
        if not self._viewers:
            del _pages[self.key]
            self._woken.set()
        if not _pages:
            updates.end_process()

    async def _run(self) -> None:
        try:
            async with contextlib.AsyncExitStack() as stack:
                await self._subscribe(stack)
                while self._viewers:
                    await self._update()
                    await asyncio.sleep(max(PAUSE_SECONDS, 2 * self._cpu_seconds))
                    await self._wait()
                    await asyncio.sleep(GATHER_SECONDS)
        except Exception as error:
            is_expected = isinstance(error, Refusal | RedisError) or outages.recognise(error)
            logger.warning("The page %r was not updated: %r", self.key.address, error, exc_info=not is_expected)
        finally:
            for viewer in list(self._viewers):
                viewer.close(TRY_AGAIN)

    async def _subscribe(self, stack: contextlib.AsyncExitStack) -> None:
        layer = get_channel_layer()
        channel = await layer.new_channel()

        async def listen() -> None:
            while True:
                self._hear(await layer.receive(channel))

        stack.callback(asyncio.create_task(listen()).cancel)
        followed = [self.key.subject] if self.key.subject else [project for project, _ in self.key.rights.roles]
        for group in (LAB, ACCESS, ACCOUNTS, *followed):
            await layer.group_add(group, channel)
            stack.push_async_callback(layer.group_discard, group, channel)

    def _hear(self, event: Mapping[str, str]) -> None:
        if event["subject"] == ACCESS or event["stream"] == ACCOUNTS:
            self._access_changed = True
        elif parts := self._parts_changed_by(event["stream"], event["subject"], event["kind"]):
            self._stale |= parts
        else:
            return
        self._woken.set()

    def _parts_changed_by(self, stream: str, subject: str, kind: str) -> set[str]:
        if kind.startswith("execution.") and subject.startswith("res_"):  # its experiment's events tell the same
            return set()
        if any(region.names(kind) for region in self._regions.values()):
            return {name for name, region in self._regions.items() if region.is_changed_by(kind)}
        is_ignored = (
            kind in FOR_REGIONS_ONLY
            or (kind.startswith("execution.") and not self._shows_progress)
            or (stream == LAB and self.key.subject and not kind.startswith(FOR_ALL_PAGES))
        )
        return set() if is_ignored else {PAGE}

    async def _wait(self) -> None:
        until = min(self._refresh_at, self._grow_at) if self._growing else self._refresh_at
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._woken.wait(), until - time.monotonic())

    async def _update(self) -> None:
        self._woken.clear()
        if time.monotonic() >= self._grow_at:
            self._stale |= self._growing
            self._grow_at = time.monotonic() + GROWING_SECONDS
        if time.monotonic() >= self._refresh_at:
            self._stale.add(PAGE)
        if PAGE in self._stale:
            self._refresh_at = time.monotonic() + random.uniform(*REFRESH_SECONDS)
        stale, must_check, viewers = self._stale, self._access_changed or PAGE in self._stale, list(self._viewers)
        self._stale, self._access_changed = set(), False
        found, changes, access, self._cpu_seconds = await self._work_out(stale, viewers, must_check=must_check)
        if access is None:
            return
        remaining = [viewer for viewer in viewers if viewer.page is self and self._still_belongs(viewer, access)]
        if found is None:
            return
        rendered_as = access.get(viewers[0].session_key)
        if not rendered_as or rendered_as.rights != self.key.rights:
            self._stale |= stale
            self._woken.set()
        elif found.is_personal and self.key.user_id is None:
            for viewer in list(self._viewers):
                viewer.is_personal = True
                viewer.join()
        elif not found.html:
            for viewer in remaining:
                viewer.close(NO_ACCESS)
        else:
            self._push(found, changes, remaining)

    async def _work_out(self, stale: set[str], viewers: list[Viewer], *, must_check: bool) -> updates.Update:
        is_whole = PAGE in stale or not stale <= self._regions.keys()
        order = updates.Order(
            address=self.key.address,
            is_stale=bool(stale),
            only=None if is_whole else {name: self._regions[name] for name in stale},
            sent=self._html if is_whole else {name: self._html[name] for name in stale & self._html.keys()},
            signed_in={viewer.session_key: viewer.access.user for viewer in viewers},
            must_check=must_check,
        )
        is_apart = len(_pages) >= BUSY_PAGES and DASHBOARDS.fullmatch(self.key.address)
        return await (updates.in_process if is_apart else updates.in_thread)(order)

    def _still_belongs(self, viewer: Viewer, access: Mapping[str, rights.Access]) -> bool:
        """Close the socket of a viewer who is signed out, and move one whose rights have changed."""
        if viewer.session_key not in access:
            viewer.close(SIGNED_OUT)
            return False
        viewer.access = access[viewer.session_key]
        if viewer.access.rights != self.key.rights:
            viewer.join()
        return viewer.page is self

    def _push(self, found: rendering.Rendering, changes: dict[str, delta.Delta], viewers: list[Viewer]) -> None:
        if PAGE in found.html:
            self._html, self._regions, self._growing = {}, found.regions, set()
            self._shows_progress = not NO_PROGRESS.search(found.html[PAGE])
        self._html |= found.html
        self._growing -= found.html.keys()
        self._growing |= {name for name, html in found.html.items() if GROWING.search(html)}
        message = json.dumps(changes)
        for viewer in viewers:
            if not viewer.is_current:
                viewer.is_current = True
                viewer.send(json.dumps({name: [html] for name, html in self._html.items()}))
            elif changes:
                viewer.send(message)
