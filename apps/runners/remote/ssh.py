"""Sign in to a machine, through any bastions. No credential is sent before the host key has been recognised."""

import contextlib
import logging
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import paramiko

from apps.runners.models import Host
from apps.runners.remote import hops
from apps.runners.remote.authentication import Credentials, authenticate
from apps.runners.remote.failures import HostKeyRefused, LinkFailed, cause

CONNECT_SECONDS = 10
SIGN_IN_SECONDS = 30
SILENT_SECONDS = 30  # for which sent bytes may go unacknowledged
WINDOW_BYTES = 2**23
ERRORS = (OSError, EOFError, paramiko.SSHException)

# It logs each failure with a traceback. We report them on the machine's card.
logging.getLogger("paramiko").setLevel(logging.CRITICAL)


def sign_in(
    host: Host, secrets: Mapping[str, str], held: contextlib.ExitStack, note: Callable[[str], None]
) -> paramiko.Transport:
    target = hops.Hop(host.username, host.address, host.port)
    way = [hop._replace(username=hop.username or host.username) for hop in hops.parse(host.proxy_jump)]
    transport = None
    for hop in [*way, target]:
        try:
            transport = paramiko.Transport(_open_socket(hop, transport), default_window_size=WINDOW_BYTES)
            held.callback(transport.close)
            with deadline(transport, SIGN_IN_SECONDS):
                _verify_host_key(transport, hop, host.trusted_keys.get(hop.place))
                authenticate(transport, hop, _credentials(secrets, bastion=hop is not target))
        except ERRORS as error:
            raise LinkFailed(f"{hop.place} cannot be reached: {cause(error)}.") from error
        transport.set_keepalive(30)
        note(f"Signed in as {hop}, whose host key is {transport.get_remote_server_key().fingerprint}.")
    assert transport
    return transport


@contextlib.contextmanager
def deadline(transport: paramiko.Transport, seconds: float) -> Iterator[None]:
    """Close the transport if the block takes too long. Some of paramiko's waits have no time limit of their own."""
    timer = threading.Timer(seconds, transport.close)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _open_socket(hop: hops.Hop, through: paramiko.Transport | None) -> Any:
    address = (hop.address, hop.port or 22)
    if through:
        try:
            return through.open_channel("direct-tcpip", address, ("127.0.0.1", 0), timeout=CONNECT_SECONDS)
        except paramiko.ChannelException as error:
            raise LinkFailed(f"The bastion does not forward to {hop.place}: {error.text}.") from error
    direct = socket.create_connection(address, CONNECT_SECONDS)
    direct.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    direct.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, SILENT_SECONDS * 1000)
    return direct


def _verify_host_key(transport: paramiko.Transport, hop: hops.Hop, trusted: str | None) -> None:
    options = transport.get_security_options()
    options.ciphers = sorted(options.ciphers, key=lambda name: "gcm" not in name)  # the fastest in paramiko
    # Ask for the type that we know first, or a server that has gained another would look like an impostor.
    known = "rsa-sha2-" if (trusted or "").startswith("ssh-rsa ") else (trusted or "").partition(" ")[0]
    options.key_types = sorted(options.key_types, key=lambda name: not name.startswith(known))
    transport.start_client(timeout=CONNECT_SECONDS)
    key = transport.get_remote_server_key()
    public_key = f"{key.get_name()} {key.get_base64()}"
    if public_key == trusted:
        return
    offered = {"place": hop.place, "type": key.get_name(), "fingerprint": key.fingerprint, "key": public_key}
    if trusted:
        message = (
            f"The host key of {hop.place} has changed, to {key.fingerprint}. Someone may be intercepting the "
            "connection. Accept it only if the machine's administrator confirms that fingerprint."
        )
        raise HostKeyRefused(message, Host.State.KEY_CHANGED, offered)
    message = f"The host key of {hop.place} is {key.fingerprint}. Nothing is sent to it until a person accepts that."
    raise HostKeyRefused(message, Host.State.KEY_UNTRUSTED, offered)


def _credentials(secrets: Mapping[str, str], *, bastion: bool) -> Credentials:
    """A key can be shown to any machine, but a password only to its own."""
    side = "jump_" if bastion and secrets.get("jump_private_key") else ""
    password = secrets.get("jump_password" if bastion else "password")
    return Credentials(secrets.get(f"{side}private_key"), secrets.get(f"{side}certificate"), password)
