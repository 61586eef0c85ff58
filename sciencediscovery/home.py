"""Where the data directory and the files that ship with the program are. Needs no Django."""

import contextlib
import hashlib
import os
import re
import secrets
import tempfile
from pathlib import Path

import platformdirs

from apps.errors import Invalid

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries the checkout's templates, static files, examples and Procfile inside the package.
BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent


def data_directory() -> Path:
    named = os.environ.get("SCIENCEDISCOVERY_HOME")
    home = Path(named).expanduser() if named else platformdirs.user_data_path("sciencediscovery")
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if home.stat().st_mode & 0o077:
            home.chmod(0o700)
    except OSError as error:
        raise Invalid(
            "home_unusable", f"The data directory {home} cannot be used: {error.strerror}. Set SCIENCEDISCOVERY_HOME."
        ) from error
    return home.resolve()


def secret_key(home: Path) -> str:
    path = home / "secret-key"
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=home) as draft:
            draft.write(secrets.token_urlsafe(50))
            draft.flush()
            with contextlib.suppress(FileExistsError):  # another process was first, and its key stands
                os.link(draft.name, path)
    return path.read_text()


def redis_socket(home: Path) -> Path:
    """In the data directory, unless that path is too long for a socket or would need quoting in a URL."""
    socket = home / "redis" / "socket"
    if re.fullmatch(r"[\w/.-]{1,100}", str(socket), re.ASCII):
        return socket
    folder = Path("/tmp") / f"sciencediscovery-{os.getuid()}-{hashlib.sha256(bytes(home)).hexdigest()[:16]}"
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise Invalid("home_unusable", f"{folder} belongs to another user. Set REDIS_URL, or use a shorter home path.")
    return folder / "socket"


def address_file(home: Path) -> Path:
    """Holds the address at which `up` last served, so that other commands can print links."""
    return home / "address"
