"""Choose where the server listens. This comes before Django is loaded, since its settings follow from the address."""

import contextlib
import fcntl
import os
import socket
from collections.abc import Iterator

from apps.errors import Conflict
from sciencediscovery import home

EVERYWHERE = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@contextlib.contextmanager
def claim(host: str, **wanted: int | None) -> Iterator[dict[str, int]]:
    """Become this machine's one server on the data directory, and record its address. Gives the ports by name."""
    folder = home.data_directory()
    with (folder / f"up-{socket.gethostname()}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            address = os.environ.get("SCIENCEDISCOVERY_PUBLIC_URL") or home.address_file(folder).read_text()
            message = f"A server already runs on this data directory, at {address}."
            raise Conflict("already_up", f"{message} `sciencediscovery link` signs you in.") from error
        os.register_at_fork(after_in_child=lock.close)
        ports = _free_ports(host, wanted)
        home.address_file(folder).write_text(url(socket.gethostname() if host in EVERYWHERE else host, ports["web"]))
        yield ports


def url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _free_ports(host: str, wanted: dict[str, int | None]) -> dict[str, int]:
    """Check the ports, or choose them for 0. All are held at once, so that no two are the same."""
    with contextlib.ExitStack() as held:
        trials = {name: held.enter_context(_listen(host, port)) for name, port in wanted.items() if port is not None}
        return {name: trial.getsockname()[1] for name, trial in trials.items()}


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        message = f"Cannot listen on {host}, port {port}: {error}. Choose another host or port."
        raise Conflict("address_unavailable", message) from error
