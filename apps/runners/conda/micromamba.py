"""The pinned micromamba. The server fetches it and pushes it, since a compute machine often has no internet."""

import contextlib
import platform
import shutil
from pathlib import Path

from django.conf import settings

from apps.errors import Unavailable
from apps.runners import transport
from apps.runners.daemon import wire
from apps.runners.daemon.filesystem import transfer
from apps.runners.daemon.filesystem.files import hash_file
from apps.runners.machines import health
from apps.runners.models import LOCAL

RELEASE = "https://github.com/mamba-org/micromamba-releases/releases/download/2.8.1-0"
PINS = {
    "x86_64": ("micromamba-linux-64", "9689782d863c05a1bf5d2d371ba527104e7a4eb4310c1637d8653b751aed9c82"),
    "aarch64": ("micromamba-linux-aarch64", "e5ba23b5945aa49dfd11022e592a510d2686a8feee810e00140b73c9fdf0ba2a"),
}
_REMEDY = (
    "Set SCIENCE_AGENT_MICROMAMBA_BASE_URL to a mirror, or SCIENCE_AGENT_PROVISIONER_PATH to a copy on the server."
)
PROGRAM = "bin/micromamba"


class Missing(Unavailable):
    def __init__(self, why: str) -> None:
        super().__init__("micromamba_unavailable", f"micromamba is missing: {why}. {_REMEDY}")


def locate() -> str:
    """The path of micromamba on the server: the one on the PATH, or else the pinned one."""
    if found := shutil.which("micromamba"):
        return found
    return str(_fetch(platform.machine() if platform.system() == "Linux" else platform.system()))


def on(runner: str) -> str:
    """The path of micromamba on a Runner, for an install that need not be repeatable."""
    return locate() if runner == LOCAL else provide(runner)


def provide(runner: str) -> str:
    """Send the pinned micromamba to a Runner that lacks it, and return its path there."""
    problem, sent = "", False
    root = transport.environments_root(runner)
    try:
        sent = _push(runner, root)
    except OSError as error:
        problem = f"micromamba could not be put in {root}: {error}."
    except Missing as refusal:
        problem = refusal.message
    if runner != LOCAL:
        health.record_provisioner(transport.connected(runner), problem, "Sent micromamba." if sent else "")
    if problem:
        raise Unavailable("micromamba_unavailable", problem)
    return f"{root}/{PROGRAM}"


def _push(runner: str, root: str) -> bool:
    there, architecture = transport.connect(runner), transport.machine(runner)["architecture"]
    sha256 = _pin(architecture)
    with contextlib.suppress(FileNotFoundError):
        if there.listing(root, PROGRAM)["files"].get(PROGRAM, [])[:2] == [sha256, 0o755]:
            return False
    source = _fetch(architecture)
    entry = [sha256, 0o755, source.stat().st_size]
    if there.receive(root, {PROGRAM: entry}, [], transfer.send(str(source.parent), {source.name: entry})):
        raise OSError("it was damaged on its way")
    return True


def _pin(architecture: str) -> str:
    if settings.PROVISIONER_PATH and settings.PROVISIONER_SHA256:
        return settings.PROVISIONER_SHA256
    if architecture not in PINS:
        raise Missing(f"none is pinned for {architecture}, so SCIENCEDISCOVERY_PROVISIONER_SHA256 is needed too")
    return PINS[architecture][1]


def _fetch(architecture: str) -> Path:
    """A file on the server that has the pinned checksum. It is downloaded once."""
    import httpx

    sha256 = _pin(architecture)
    if settings.PROVISIONER_PATH:
        given = Path(settings.PROVISIONER_PATH).resolve()
        if _hash(given) != sha256:
            raise Missing(f"{given} cannot be read, or is not the pinned one for {architecture}")
        return given
    path = Path(settings.HOME, "programs", architecture, PROGRAM)
    if _hash(path) == sha256:
        return path
    url = f"{(settings.MICROMAMBA_BASE_URL or RELEASE).rstrip('/')}/{PINS[architecture][0]}"
    try:
        content = httpx.get(url, follow_redirects=True, timeout=15).raise_for_status().content
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = f"status {error.response.status_code}" if isinstance(error, httpx.HTTPStatusError) else error
        raise Missing(f"it could not be downloaded ({cause})") from error
    files = {path.name: [sha256, 0o755, len(content)]}
    if transfer.receive(str(path.parent), files, wire.Parcel(len(content), iter([content]))):
        raise Missing("the download does not have the pinned checksum")
    return path


def _hash(path: Path) -> str | None:
    with contextlib.suppress(OSError):
        return hash_file(str(path))
    return None
