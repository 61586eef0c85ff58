"""The machines on the way to an SSH Runner, as ProxyJump spells them."""

import re
from typing import NamedTuple

MAX_JUMPS = 5
ADDRESS = r"[A-Za-z0-9_][A-Za-z0-9_.-]*|[0-9A-Fa-f:.]*:[0-9A-Fa-f:.]*(?:%\w+)?"
_HOP = re.compile(r"(?:ssh://)?(?:(\S+)@)?(?:([A-Za-z0-9_][A-Za-z0-9_.-]*)|\[([0-9A-Fa-f:.]+)\])(?::([0-9]{1,5}))?")


class Hop(NamedTuple):
    username: str
    address: str
    port: int | None

    @property
    def place(self) -> str:
        address = f"[{self.address}]" if ":" in self.address else self.address
        return f"{address}:{self.port or 22}"

    def __str__(self) -> str:
        return f"{self.username}@{self.place}" if self.username else self.place


def parse(proxy_jump: str) -> list[Hop]:
    hops = []
    for text in filter(None, map(str.strip, proxy_jump.split(","))):
        match = _HOP.fullmatch(text)
        if not match or not 0 < int(match[4] or 22) < 2**16:
            raise ValueError(f"{text!r} must be written as user@host:port, where user and port may be left out")
        hops.append(Hop(match[1] or "", match[2] or match[3], int(match[4]) if match[4] else None))
    if len(hops) > MAX_JUMPS:
        raise ValueError(f"may name at most {MAX_JUMPS} machines")
    return hops
