"""Decide which waiting work may start on a machine, and what the rest waits for. It reads no file and no clock.

The Project that holds the least of the machine goes first, then the one that was served longest ago; within a Project,
work starts in order of arrival. Work that is first in line keeps others from what it lacks, so it is not starved.

A measurement needs the whole machine, and nobody knows how long a job will run. So it alternates. While the jobs that
it found are running, it could not start anyway, and lets new ones pass. Then it keeps new ones out for a while, so
that the machine can drain. If a job outlasts that, all begins again, and the next while is four times as long.
"""

from __future__ import annotations

import collections
import heapq
from typing import TYPE_CHECKING, TypedDict

if TYPE_CHECKING:  # Python 3.8 lacks it, but never evaluates these annotations
    from typing import NotRequired

FIRST_DRAIN_SECONDS = 30
DRAIN_GROWTH = 4
FOR_A_MEASUREMENT = "Waiting for a measurement, which needs the machine to itself."
FOR_JOBS = "Waiting for other work to end, since it needs the machine to itself."


class Capacity(TypedDict):
    cpus: int
    gpus: list[int]  # their indices; empty if the work asks for none
    memory: int


class Grant(TypedDict):
    cpus: list[int]  # positions among the machine's cores
    gpus: list[int]


class Ticket(TypedDict):
    id: str
    pid: int
    project: str
    cpus: int
    gpus: int
    memory: int
    alone: bool
    stage: str  # which the blocks of one attempt share
    capacity: Capacity
    grant: NotRequired[Grant]  # once it may start
    waiting_for: NotRequired[str]
    awaited: NotRequired[list[str]]  # of a measurement: the running work that it lets others start beside
    drains: NotRequired[int]  # how often it has kept new work out
    drain_until: NotRequired[float]


class Queue(TypedDict):
    tickets: list[Ticket]  # in order of arrival
    served: dict[str, float]  # when each Project's work last started
    kept_for: str  # the stage of an attempt that is between two of its blocks
    kept_until: float


def schedule(queue: Queue, now: float) -> None:
    """Give each waiting ticket a `grant`, or else its `waiting_for`."""
    machine = _Machine([ticket for ticket in queue["tickets"] if "grant" in ticket])
    waiting = [ticket for ticket in queue["tickets"] if "grant" not in ticket]
    if now < queue["kept_until"]:
        successor = next((ticket for ticket in waiting if ticket["stage"] == queue["kept_for"]), None)
        machine.is_closed = successor is None
        if successor:
            queue["kept_until"] = 0
            if machine.consider(successor, now, is_first=True):
                waiting.remove(successor)
    lines: dict[str, collections.deque[Ticket]] = collections.defaultdict(collections.deque)
    for ticket in waiting:
        lines[ticket["project"]].append(ticket)
    arrival = {project: place for place, project in enumerate(lines)}

    def rank(project: str) -> tuple[float, float, int, str]:
        return machine.share_of(project), queue["served"].get(project, 0), arrival[project], project

    order, delayed = sorted(map(rank, lines)), set()
    while order:
        project = heapq.heappop(order)[-1]
        if machine.consider(lines[project].popleft(), now, is_first=project not in delayed):
            queue["served"][project] = max([now, *queue["served"].values()]) + 1e-6
        else:
            delayed.add(project)
        if lines[project]:
            heapq.heappush(order, rank(project))


class _Machine:
    """The resources that are in use, and those that are reserved for the work that is first in line."""

    def __init__(self, running: list[Ticket]) -> None:
        self.running: dict[str, Ticket] = {}
        self.is_closed = False
        self._cpus: set[int] = set()
        self._gpus: set[int] = set()
        self._memory = 0
        self._reserved: set[str] = set()  # the kinds of resource that someone ahead is collecting
        self._shares: dict[str, float] = collections.defaultdict(float)
        for ticket in running:
            self._start(ticket, ticket["grant"])

    def share_of(self, project: str) -> float:
        return self._shares[project]

    def consider(self, ticket: Ticket, now: float, *, is_first: bool) -> bool:
        """Start the ticket if possible, and say whether it did. `is_first`: no earlier work of its Project waits."""
        if self.is_closed:
            ticket["waiting_for"] = FOR_A_MEASUREMENT
        elif ticket["alone"] and (self.running or self._reserved):
            ticket["waiting_for"] = FOR_JOBS
            self.is_closed = is_first and self._drains(ticket, now)
        else:
            ticket["waiting_for"] = self._allocate(ticket)
        return "grant" in ticket

    def _allocate(self, ticket: Ticket) -> str:
        """Start the ticket, or say what it lacks. What it can have already is reserved, so it is never set back."""
        has, grant = ticket["capacity"], Grant(cpus=[], gpus=[])
        grant["gpus"] = [index for index in has["gpus"] if index not in self._gpus][: ticket["gpus"]]
        grant["cpus"] = [index for index in range(has["cpus"]) if index not in self._cpus][: ticket["cpus"]]
        if self._lacks("gpus", ticket["gpus"], len(grant["gpus"])):
            return f"Waiting for {_free(ticket['gpus'], 'GPU')}."
        self._gpus.update(grant["gpus"])
        if self._lacks("memory", ticket["memory"], has["memory"] - self._memory):
            return f"Waiting for {ticket['memory'] / 1e6:,.0f} MB of memory that no other job has asked for."
        if self._lacks("cpus", ticket["cpus"], len(grant["cpus"])):
            self._memory += ticket["memory"]
            return f"Waiting for {_free(ticket['cpus'], 'CPU')}."
        self._start(ticket, grant)
        return ""

    def _lacks(self, kind: str, wanted: int, free: int) -> bool:
        if wanted > max(free, 0):
            self._reserved.add(kind)
        return bool(wanted) and kind in self._reserved

    def _start(self, ticket: Ticket, grant: Grant) -> None:
        has, ticket["grant"], self.running[ticket["id"]] = ticket["capacity"], grant, ticket
        self._cpus.update(grant["cpus"])
        self._gpus.update(grant["gpus"])
        self._memory += ticket["memory"]
        self.is_closed |= ticket["alone"]
        parts = (max(ticket["cpus"], 1) / has["cpus"], ticket["gpus"] / max(len(has["gpus"]), 1))
        self._shares[ticket["project"]] += max(*parts, ticket["memory"] / has["memory"])

    def _drains(self, measurement: Ticket, now: float) -> bool:
        """Whether a waiting measurement keeps new work out now."""
        if now >= measurement.get("drain_until", 0) and not measurement.get("awaited"):
            measurement["awaited"] = list(self.running)
        elif measurement.get("awaited") and not any(map(self.running.__contains__, measurement["awaited"])):
            measurement["drain_until"] = now + FIRST_DRAIN_SECONDS * DRAIN_GROWTH ** measurement.get("drains", 0)
            measurement["awaited"], measurement["drains"] = [], measurement.get("drains", 0) + 1
        return not measurement["awaited"]


def _free(count: int, what: str) -> str:
    return f"a free {what}" if count == 1 else f"{count} free {what}s"
