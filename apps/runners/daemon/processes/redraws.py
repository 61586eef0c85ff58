"""Collapse the lines that a progress bar redraws to their last state, which is what a terminal would show."""

from __future__ import annotations

_CURSOR_UP = b"\x1b[A"  # after a line of nested bars, which is then drawn again


def collapse(output: bytes, max_line: int) -> tuple[bytes, bytes]:
    """The whole lines, collapsed, and the end of `output` that still counts of the unfinished one.

    An unfinished line that is longer than `max_line` counts as whole.
    """
    whole, newline, rest = output.rpartition(b"\n")
    whole += newline
    if b"\r" in whole:
        lines = (line.rstrip(b"\r").rpartition(b"\r")[2] for line in whole.split(b"\n"))
        whole = b"\n".join(line for line in lines if not line.endswith(_CURSOR_UP))
    rest = rest[max(0, rest.rstrip(b"\r").rfind(b"\r")) :]
    return (whole, rest) if len(rest) <= max_line else (whole + rest, b"")
