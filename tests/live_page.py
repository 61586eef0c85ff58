"""What static/live.js makes of a socket's messages."""

import json

from apps.dashboard.live.delta import PIECES


class LivePage:
    def __init__(self):
        self.parts = {}

    def receive(self, message):
        changes = json.loads(message)
        self.parts |= {name: apply_delta(self.parts.get(name, ""), steps) for name, steps in changes.items()}
        return changes


def apply_delta(old, steps):
    pieces = PIECES.findall(old)
    return "".join(step if isinstance(step, str) else "".join(pieces[slice(*step)]) for step in steps)
