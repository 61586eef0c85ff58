"""Which files a copy has to send, and when it must not. The CLI uses this too, so it needs no database."""

from apps.errors import Conflict
from apps.runners.daemon.wire import Comparison, Files

MAX_NAMED = 20


def to_send(files: Files, found: Comparison, target: str, *, overwrite: bool) -> Files:
    if found["obstructed"]:
        raise _about(
            found["obstructed"], "files_obstructed", f"have a folder, a link or a file in their way on {target}"
        )
    if found["different"] and not overwrite:
        raise _about(found["different"], "files_differ", f"differ on {target}. Nothing was sent; ask to overwrite them")
    lacking = {*found["missing"], *found["different"], *found["other_mode"]}
    return {name: entry for name, entry in files.items() if name in lacking}


def to_keep(found: Comparison, *, overwrite: bool) -> list[str]:
    """The files not to overwrite if someone else creates them during the transfer."""
    return [] if overwrite else [*found["missing"], *found["other_mode"]]


def require_whole(spoilt: list[str]) -> None:
    if spoilt:
        raise _about(
            spoilt,
            "files_changed",
            "changed, on one side or the other, while they were being sent. The rest arrived; try again",
        )


def _about(names: list[str], code: str, what: str) -> Conflict:
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return Conflict(code, f"Some files ({', '.join(names[:3])}{more}) {what}.", paths=names[:MAX_NAMED])
