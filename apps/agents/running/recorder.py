"""Store the events that a harness reports during a turn."""

import json
import time
from datetime import timedelta

from django.db import InterfaceError, OperationalError, connection, transaction
from django.db.models import Sum

from apps.accounts import masking
from apps.agents.harnesses import interface as i
from apps.agents.lifecycle import state
from apps.agents.models import Activity, Turn
from apps.agents.waking import receipts
from apps.ledger import events, leases
from apps.schemas import storable

MAX_ACTIVITIES = 2000  # in one turn
SHOWN_CHARACTERS = 2000
REPLY_CHARACTERS = 20_000
TOKENS = ("input_tokens", "cached_tokens", "output_tokens")


class Stopped(Exception):
    """Someone else has ended the Task."""


class TurnRecorder:
    def __init__(self, turn: Turn, lease: leases.Lease, key: str, limit: timedelta) -> None:
        self.turn, self.lease, self.limit = turn, lease, limit
        self.masks = (masking.for_project(turn.task.project_id), masking.Mask([key]))
        self.began = self.checked = time.monotonic()
        self.activities, self.reached_us = 0, False

    def check(self) -> None:
        """Raises when the turn must stop."""
        if time.monotonic() - self.checked < 0.5:
            return
        self.checked = time.monotonic()
        try:
            stop_asked = self.lease.row.values_list("stop_asked", flat=True).first()
        except (OperationalError, InterfaceError):  # hours of work are not given up for a restart of the database
            connection.close()
            stop_asked = False
        if stop_asked is None:
            raise leases.LeaseLost
        if stop_asked:
            raise Stopped
        if self.checked - self.began > self.limit.total_seconds():
            raise i.TurnFailed(f"The turn ran for longer than SCIENCEDISCOVERY_TURN_MINUTES allows ({self.limit}).")

    def see(self, event: i.Event) -> None:
        turn = self.turn
        match event:
            case i.Opened(conversation):
                self._open(conversation)
            case i.Heard():
                receipts.see_message(turn, event, self.masked)
            case i.Called():
                if event.server and not event.failed:
                    self.reached_us = True
                    receipts.see_tool_result(turn, event, self.masked)
                tool, given = self.masked(event.tool)[:200], event.arguments
                arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
                self._add_activity(tool=tool, arguments=arguments, text=event.text, failed=event.failed)
            case i.Said(text):
                turn.reply = self._shown(text)[-REPLY_CHARACTERS:]
                self.lease.update(reply=turn.reply)
                self._add_activity(text=text)
            case i.Used():
                self._add_usage(event)
            case i.Reached(position):
                with state.changing(turn.task):
                    turn.task.native_position = position

    def masked(self, text: str) -> str:
        for mask in self.masks:
            text = mask.text(text)
        return text

    def _open(self, conversation: str) -> None:
        task = self.turn.task
        if not task.native_id:
            with state.changing(task):
                self.lease.update()
                task.native_id, task.generation = conversation, 1
        elif conversation != task.native_id:
            raise i.ConversationLost(f"The harness opened {conversation} instead.")

    def _add_usage(self, used: i.Used) -> None:
        other_turns = self.turn.task.turns.exclude(pk=self.turn.pk)
        earlier = other_turns.aggregate(**{f"sum_{name}": Sum(name, default=0) for name in TOKENS})
        for name in TOKENS:
            before = -earlier[f"sum_{name}"] if used.cumulative else getattr(self.turn, name) or 0
            setattr(self.turn, name, max(0, before + getattr(used, name)))
        self.lease.update(**{name: getattr(self.turn, name) for name in TOKENS})

    def _add_activity(self, *, failed: bool = False, **texts: str) -> None:
        self.activities += 1
        if self.activities <= MAX_ACTIVITIES:
            shown = {name: self._shown(text[:REPLY_CHARACTERS])[:SHOWN_CHARACTERS] for name, text in texts.items()}
            with transaction.atomic():
                Activity.objects.create(turn=self.turn, failed=failed, **shown)
                events.announce(self.turn.task.project_id, self.turn.task_id, "turn.progress")

    def _shown(self, text: str) -> str:
        return storable(receipts.MARKER.sub("rcpt_…", self.masked(text)))
