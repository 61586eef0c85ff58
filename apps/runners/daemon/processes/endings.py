"""Say in words how a process ended. An exit code of 137 explains nothing."""

from __future__ import annotations

import contextlib
import signal

from ..wire import Usage


def how_killed(exit_code: int | None, usage: Usage | None) -> str:
    """Such as "was killed by signal 9 (SIGKILL)", or nothing. Shells and the sandbox report signal N as 128 + N."""
    if exit_code is None or not (exit_code < 0 or 128 < exit_code <= 128 + signal.SIGSYS):
        return ""
    number = -exit_code if exit_code < 0 else exit_code - 128
    is_sure = exit_code < 0 or number not in (
        signal.SIGHUP,
        signal.SIGINT,
        signal.SIGQUIT,
        signal.SIGPIPE,
        signal.SIGTERM,
    )
    text = f"was killed by signal {number}" if is_sure else f"exited with {exit_code}, which stands for signal {number}"
    with contextlib.suppress(ValueError):
        text += f" ({signal.Signals(number).name})"
    if usage and "exceeded_memory" in usage:
        return f"ran out of memory, and was killed: it asked for {usage['exceeded_memory'] / 1e6:,.0f} MB"
    if usage and usage.get("oom_kills") and number == signal.SIGKILL:
        text += ", and the kernel ran out of memory while it ran"
    peak = usage["peak_memory"] if usage else None
    return f"{text}; its peak memory was {peak / 1e6:,.0f} MB" if peak else text


def what_it_left(usage: Usage | None) -> str:
    """A sentence on the processes that a job left running, or nothing."""
    names = usage.get("left_running", []) if usage else []
    count = "a process" if len(names) == 1 else f"{len(names)} processes"
    listed = ", ".join(sorted(set(names))[:5])
    return f"It left {count} running ({listed}), which we ended. A job must wait for its own work." if names else ""
