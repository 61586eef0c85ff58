"""What a snapshot skips, and how large it may be. Without Django, since the CLI applies them before it uploads."""

from apps.errors import Invalid
from apps.runners.daemon.filesystem.transfer import DRAFT

MAX_FILES = 50_000
MAX_BYTES = 2**30
_BIG_DATA = "Declare only the code that may change, and give data or weights with --input."


def is_litter(name: str) -> bool:
    return name in (".git", "__pycache__") or name.endswith(".pyc") or name.startswith(DRAFT)


def check_size(what: object, files: int, size: int) -> None:
    if files > MAX_FILES:
        raise Invalid("snapshot_too_large", f"{what} has more than {MAX_FILES:,} declared files. {_BIG_DATA}")
    if size > MAX_BYTES:
        raise Invalid("snapshot_too_large", f"{what} has more than 1 GiB of declared files. {_BIG_DATA}")
