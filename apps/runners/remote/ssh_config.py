"""One machine's entry in an ssh_config, with the aliases of its ProxyJump spelt out."""

import fnmatch
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

import paramiko

from apps.errors import Invalid
from apps.runners.remote import hops

_READ = {"host", "match", "hostname", "port", "user", "proxyjump", "proxycommand", "identityfile", "certificatefile"}


class Entry(NamedTuple):
    address: str
    port: int | None
    username: str
    proxy_jump: str
    identity_files: list[str]
    jump_identity_files: list[str]
    certificate_file: str


def lookup(text: str, alias: str) -> Entry:
    lines = [re.sub(r"\s#.*", "", line).strip() for line in text.lstrip("\ufeff").splitlines()]
    try:
        kept = list(_safe_lines(lines))
        config = paramiko.SSHConfig.from_text("\n".join(kept))
        if not any(name != "*" and fnmatch.fnmatchcase(alias, name) for name in _patterns(kept)):
            included = any(line.lower().startswith("include") for line in lines)
            raise _refusal(f"it has no Host line for {alias}{', and an Include is not followed' if included else ''}")
        return _entry(config, alias, hops.MAX_JUMPS)
    except (paramiko.SSHException, ValueError) as error:
        raise _refusal(str(error)) from None


def _safe_lines(lines: list[str]) -> Iterator[str]:
    """Only the lines that we support. paramiko would run a `Match exec`, take unknown criteria as met, and ask DNS."""
    skipping = False
    for line in lines:
        keyword, rest = re.split(r"\s*=\s*|\s+|$", line, maxsplit=1)
        if keyword.lower() == "match":
            words = [word.removeprefix("!") for word in shlex.split(rest)]
            skipping = words != ["all"] and not set(words[::2]) <= {"host", "originalhost", "user"}
        elif keyword.lower() == "host":
            skipping = False
        if not skipping and (keyword.lower(), rest.lower()) == ("proxycommand", "none"):
            yield "ProxyJump none"  # to ssh, either rules out all later ones of both
        elif not skipping and keyword.lower() in _READ:
            yield line


def _entry(config: paramiko.SSHConfig, alias: str, jumps_left: int) -> Entry:
    found = config.lookup(alias)
    ways = [name for name in found if name in ("proxyjump", "proxycommand")]  # as in ssh, the first one wins
    if ways[:1] == ["proxycommand"] and found.get("proxycommand"):
        raise _refusal(f"{alias} uses ProxyCommand, which the server will not run. Use ProxyJump")
    jump = found.get("proxyjump", "")
    way: list[str] = []
    jump_keys: list[str] = []
    for hop in [] if jump.lower() == "none" else hops.parse(jump):
        if hop.address == alias:  # a `Host *` that names the bastion also matches the bastion
            continue
        if not jumps_left:
            raise _refusal("its ProxyJump lines lead in a circle")
        inner = _entry(config, hop.address, jumps_left - 1)
        if inner.proxy_jump and not way:
            way.append(inner.proxy_jump)
        way.append(str(hops.Hop(hop.username or inner.username, inner.address, hop.port or inner.port)))
        jump_keys += inner.identity_files
    port = found.as_int("port") if "port" in found else None
    keys = list(found.get("identityfile", []))
    certificate = found.get("certificatefile", "")
    return Entry(found["hostname"], port, found.get("user", ""), ",".join(way), keys, jump_keys, certificate)


def _patterns(lines: list[str]) -> list[str]:
    hosts = (re.match(r"host[\s=]+(.*)", line, re.IGNORECASE) for line in lines)
    return [name.strip('"') for host in hosts if host for name in host[1].split()]


def _refusal(why: str) -> Invalid:
    return Invalid("invalid_ssh_config", f"The ssh_config cannot be used: {why}.")
