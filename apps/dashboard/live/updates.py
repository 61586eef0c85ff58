"""Work out a page's next update, away from the event loop: in a thread or, for a busy lab, in another process."""

import asyncio
import functools
import multiprocessing
import time
from collections.abc import Mapping
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from typing import NamedTuple

from django.db import connection

from apps.accounts.models import User
from apps.dashboard.live import delta, process, rendering, rights
from apps.web.regions import Region

# Several, since a view may wait for a remote machine. Each starts when needed, and keeps its database connection.
_threads = ThreadPoolExecutor(8, "live")


class Order(NamedTuple):
    address: str
    is_stale: bool
    only: Mapping[str, Region] | None  # the regions to render, or None for the whole page
    sent: Mapping[str, str]  # those parts, as they were last sent
    signed_in: Mapping[str, User]  # by session key
    must_check: bool


class Update(NamedTuple):
    found: rendering.Rendering | None
    changes: dict[str, delta.Delta]
    access: dict[str, rights.Access] | None  # None if there is nothing to send, and so it was not checked
    cpu_seconds: float


def work_out(order: Order) -> Update:
    """Render as the first viewer. Access is checked afterwards, so a change of rights meanwhile is noticed."""
    found, changes, must_check, began = None, {}, order.must_check, time.thread_time()
    try:
        if order.is_stale:
            found = rendering.render(order.address, next(iter(order.signed_in.values())), order.only)
            for name, html in found.html.items():
                if html != (old := order.sent.get(name)):
                    changes[name] = delta.between(old or "", html)
            must_check = must_check or bool(changes) or not found.html
        seconds = time.thread_time() - began
        return Update(found, changes, rights.current(order.signed_in) if must_check else None, seconds)
    except Exception:
        connection.close()  # it may be what failed
        raise


async def in_thread(order: Order) -> Update:
    return await asyncio.get_running_loop().run_in_executor(_threads, work_out, order)


async def in_process(order: Order) -> Update:
    """A thread that renders holds the GIL, which each query of each request would then have to wait for."""
    try:
        return await asyncio.get_running_loop().run_in_executor(_process(), work_out, order)
    except BrokenExecutor:
        end_process()
        return await in_thread(order)


def end_process() -> None:
    if _process.cache_info().currsize:
        _process().shutdown(wait=False)
        _process.cache_clear()


@functools.cache
def _process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=process.prepare)
