"""Start the Runner program at the end of an SSH channel, sending it first if the machine lacks it."""

import contextlib
import hashlib
import io
import json
import shlex
from collections.abc import Callable, Mapping
from typing import Any

import paramiko

from apps.runners.daemon import boot
from apps.runners.machines import program
from apps.runners.models import Host
from apps.runners.remote import ssh
from apps.runners.remote.failures import LinkFailed, cause
from apps.version import __version__

PYTHONS = ("python3", *(f"python3.{minor}" for minor in range(15, 7, -1)), "/usr/bin/python3", "python")
START_SECONDS = 60  # login scripts can be slow
MAX_NOISE_BYTES = 2**20
PACKET_BYTES = 2**15 - 64


class Channel(io.RawIOBase):
    """An SSH channel, with as much of a socket's interface as http.client uses."""

    def __init__(self, channel: paramiko.Channel) -> None:
        self._channel = channel

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self._channel.recv(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(Channel(self._channel), 2**16)

    def sendall(self, content: bytes) -> None:
        try:
            for start in range(0, len(content), PACKET_BYTES):  # paramiko would copy the rest after each packet
                self._channel.sendall(content[start : start + PACKET_BYTES])
        except (EOFError, paramiko.SSHException) as error:
            raise ConnectionError(cause(error)) from error

    def settimeout(self, seconds: float) -> None:
        self._channel.settimeout(seconds)


def start(host: Host, secrets: Mapping[str, str], held: contextlib.ExitStack, note: Callable[[str], None]) -> Channel:
    transport = ssh.sign_in(host, secrets, held, note)
    files = {"pyz": program.zipapp(), "key": secrets["token"].encode()}
    try:
        with ssh.deadline(transport, START_SECONDS):
            channel = transport.open_session()
            channel.exec_command("sh -s")  # the one command line that every login shell reads alike
            stream = Channel(channel)
            stream.sendall(_script(host, files).encode())
            lines = stream.makefile("rb")
            lacking = _read_message(lines, channel)["lacking"]
            for name in lacking:
                stream.sendall(files[name])
            _read_message(lines, channel)
    except ssh.ERRORS as error:
        raise LinkFailed(f"The connection failed while the Runner was starting: {cause(error)}.") from error
    sent = f"Sent the Runner program, {len(files['pyz']):,} bytes."
    note(sent if "pyz" in lacking else "The Runner program is there already.")
    return stream


def _script(host: Host, files: Mapping[str, bytes]) -> str:
    """The shell script. It is one compound command, so the shell reads all of it before the program reads input."""
    order = {
        "data_dir": host.data_dir,
        "version": __version__,
        "files": {name: [hashlib.sha256(content).hexdigest(), len(content)] for name, content in files.items()},
    }
    if host.python.startswith("~/"):
        pythons = f'"$HOME"{shlex.quote(host.python[1:])}'
    else:
        pythons = shlex.join([host.python] if host.python else PYTHONS)
    lack = f"{host.python} is not Python 3.8 or newer" if host.python else "it has no Python 3.8 or newer on its PATH"
    run = shlex.join(["-I", "-S", "-X", "utf8", "-c", (program.SOURCE / "boot.py").read_text(), json.dumps(order)])
    return f"""{{
for python in {pythons}; do
  "$python" -I -S -c 'import sys; sys.exit(sys.version_info < (3, 8))' </dev/null 2>/dev/null && exec "$python" {run}
done
printf '\\n%s\\n' {shlex.quote(boot.MARK + json.dumps({"error": f"{lack}; name one in its settings"}))}
exit
}}
"""


def _read_message(lines: io.BufferedReader, channel: paramiko.Channel) -> dict[str, Any]:
    noise = b""
    while len(noise) < MAX_NOISE_BYTES and (line := lines.readline(MAX_NOISE_BYTES)):
        if line.startswith(boot.MARK.encode()):
            message: dict[str, Any] = json.loads(line[len(boot.MARK) :])
            if "error" in message:
                raise LinkFailed(f"The Runner cannot start there: {message['error']}.", Host.State.UNUSABLE)
            return message
        noise += line
    if not channel.get_transport().is_active():
        raise EOFError
    if channel.recv_stderr_ready():
        noise += channel.recv_stderr(2**16)
    printed = " ".join(noise.decode(errors="replace").split())[-300:] or "nothing"
    raise LinkFailed(f"The account's shell did not start the Runner. It printed: {printed}", Host.State.UNUSABLE)
