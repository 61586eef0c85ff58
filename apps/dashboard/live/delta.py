"""Describe a text by the one before it, so that a push holds only what is new. static/live.js applies the result."""

import re

# A piece begins at a line break or at the end of a JSON array, which is where logs and curves grow.
PIECES = re.compile(r"[\s\S][^\n\]]*")
ALIKE = 12  # characters at the start, by which a piece is taken for an edit of the old one in its place

Delta = list[str | list[int]]  # new text, and ranges [start, end) of the old text's pieces


def between(old: str, new: str) -> Delta:
    """It takes linear time, where difflib would take quadratic."""
    pieces = PIECES.findall(old)
    places = {piece: place for place, piece in reversed(list(enumerate(pieces)))}
    steps: Delta = []
    expected = 0
    for piece in PIECES.findall(new):
        in_place = pieces[expected] if expected < len(pieces) else ""
        place = expected if piece == in_place else places.get(piece)
        if place is None and len(in_place) >= ALIKE and piece.startswith(in_place):
            place = expected
        if place is None:
            _add_text(steps, piece)
            expected += piece[:ALIKE] == in_place[:ALIKE]
        else:
            _add_piece(steps, place)
            _add_text(steps, piece[len(pieces[place]) :])
            expected = place + 1
    return steps


def _add_piece(steps: Delta, place: int) -> None:
    if steps and isinstance(last := steps[-1], list) and last[1] == place:
        last[1] += 1
    else:
        steps.append([place, place + 1])


def _add_text(steps: Delta, text: str) -> None:
    if steps and isinstance(last := steps[-1], str):
        steps[-1] = last + text
    elif text:
        steps.append(text)
