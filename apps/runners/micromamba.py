"""The pinned micromamba, for machines that have none."""

import hashlib
import platform
import shutil
from pathlib import Path

import httpx
from django.conf import settings

from apps.errors import Unavailable

RELEASE = "https://github.com/mamba-org/micromamba-releases/releases/download/2.8.1-0"
PINS = {
    "x86_64": ("micromamba-linux-64", "9689782d863c05a1bf5d2d371ba527104e7a4eb4310c1637d8653b751aed9c82"),
    "aarch64": ("micromamba-linux-aarch64", "e5ba23b5945aa49dfd11022e592a510d2686a8feee810e00140b73c9fdf0ba2a"),
}


def locate() -> str:
    """The one on the PATH, or else the pinned one, which is downloaded once."""
    if found := shutil.which("micromamba"):
        return found
    if platform.system() != "Linux" or platform.machine() not in PINS:
        raise Unavailable("micromamba_unavailable", "micromamba is not installed, and none is pinned for this machine.")
    name, sha256 = PINS[platform.machine()]
    path = Path(settings.HOME, "programs", "bin", "micromamba")
    if path.exists() and hashlib.sha256(path.read_bytes()).hexdigest() == sha256:
        return str(path)
    url = f"{(settings.MICROMAMBA_BASE_URL or RELEASE).rstrip('/')}/{name}"
    try:
        content = httpx.get(url, follow_redirects=True, timeout=15).raise_for_status().content
    except httpx.HTTPError as error:
        cause = f"status {error.response.status_code}" if isinstance(error, httpx.HTTPStatusError) else error
        message = f"micromamba could not be downloaded ({cause}); SCIENCEDISCOVERY_MICROMAMBA_BASE_URL names a mirror."
        raise Unavailable("micromamba_unavailable", message) from error
    if hashlib.sha256(content).hexdigest() != sha256:
        raise Unavailable("micromamba_unavailable", "The downloaded micromamba does not have the pinned checksum.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o755)
    return str(path)
