"""What the candidate's results say under `diagnostics`, for whoever makes the next candidate."""

import contextlib
import json

from apps.campaigns.rules.reading import Reading
from apps.campaigns.rules.records import Phase, SavedStep, Side
from apps.runners.daemon.execution import results
from apps.schemas import storable

MAX_CHARACTERS = 2000


def of(reading: Reading) -> str | None:
    """Those of its quality result and of its last timed result, as text. The two share the limit."""
    steps = [step for block in reading.blocks for step in block.steps if step.order.side is Side.CANDIDATE]
    quality = [step for step in steps if step.order.phase is Phase.QUALITY]
    timed = [step for step in steps if step.order.phase.measures]
    texts = list(dict.fromkeys(filter(None, map(_text, [*quality[-1:], *timed[-1:]]))))
    room = MAX_CHARACTERS // max(len(texts), 1) - 1
    return "\n".join(text if len(text) <= room else f"{text[: room - 1]}…" for text in texts) or None


def _text(step: SavedStep) -> str:
    with contextlib.suppress(results.Unusable, RecursionError):
        if (value := results.parse(step.result).get("diagnostics")) is not None:
            return storable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    return ""
