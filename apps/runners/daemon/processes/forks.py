"""Run commands from forks of this process: two at once on one core, or some in a network of their own."""

from __future__ import annotations

import ctypes
import fcntl
import os
import pickle
import socket
import struct
from typing import Callable

from .process import Command, Parent, Ran, die_with_parent, end_descendants

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


class Fork:
    """A child that adopts the orphans of its own commands, so that their use of the machine is counted apart."""

    def __init__(self, work: Callable[[Parent], Ran]) -> None:
        self._reader, writer = os.pipe()
        self._pid = os.fork()
        if not self._pid:
            try:
                die_with_parent()
                outcome: Ran | OSError
                try:
                    outcome = work(Parent())
                except OSError as error:
                    outcome = error
                with open(writer, "wb") as pipe:
                    pickle.dump(outcome, pipe)
            finally:
                os._exit(0)
        os.close(writer)

    def result(self) -> Ran:
        with open(self._reader, "rb") as pipe:
            sent = pipe.read()
        os.waitpid(self._pid, 0)
        outcome = pickle.loads(sent) if sent else OSError("the process that watched the step was killed")
        if isinstance(outcome, Ran):
            return outcome
        end_descendants()
        raise outcome


def on_one_core(commands: list[Command], core: int, must_stop: Callable[[], bool]) -> list[Ran]:
    """Start the commands together on one core, so that whatever slows the core slows each of them alike."""
    gate, opener = os.pipe()

    def start(command: Command) -> Fork:
        def work(parent: Parent) -> Ran:
            os.close(opener)
            os.read(gate, 1)
            return parent.run(command, must_stop, core=core)

        return Fork(work)

    try:
        forks = [start(command) for command in commands]
    finally:
        os.close(opener)
        os.close(gate)
    return [fork.result() for fork in forks]


def in_own_network(work: Callable[[Parent], Ran]) -> Ran:
    """Run the work in a new network namespace, where its commands share a loopback and can reach nothing else."""

    def isolated(parent: Parent) -> Ran:
        try:
            _leave_network()
        except OSError as error:
            raise OSError(
                f"this machine gives a service no loopback of its own ({error.strerror}); start with --network"
            ) from None
        return work(parent)

    return Fork(isolated).result()


def _leave_network() -> None:
    user, group, libc = os.geteuid(), os.getegid(), ctypes.CDLL(None, use_errno=True)
    if libc.unshare(CLONE_NEWNET):  # only root may; anyone else needs a user namespace too
        if libc.unshare(CLONE_NEWUSER | CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        for name, text in {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
