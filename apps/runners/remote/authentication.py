"""Offer a machine its stored credentials, and say what is missing when they are not enough."""

import contextlib
import re
from collections.abc import Sequence
from typing import NamedTuple

import paramiko

from apps.runners.models import Host
from apps.runners.remote import certificates, hops, keys
from apps.runners.remote.failures import LinkFailed

_CODE_PROMPT = re.compile(
    r"\bcode|passcode|token|otp|one.time|factor|\bduo\b|yubikey|\bpin\b|验证码|动态", re.IGNORECASE
)
SECOND_FACTOR = (
    "The server cannot answer that. Sign in yourself, start a self-managed Runner there "
    "(`sciencediscovery runner program` writes it), and add that by its URL"
)


class Credentials(NamedTuple):
    key: str | None
    certificate: str | None
    password: str | None


class _Prompts:
    """Answers keyboard-interactive prompts. The password goes to the first alone, and never to one for a code."""

    def __init__(self, password: str) -> None:
        self.password, self.answered, self.unanswered = password, "", ""

    def __call__(self, title: str, instructions: str, fields: Sequence[tuple[str, bool]]) -> list[str]:
        prompts = [prompt.strip() or "?" for prompt, _ in fields]
        for prompt in prompts:
            if not self.answered and not _CODE_PROMPT.search(prompt):
                self.answered = prompt
                continue
            self.unanswered = "" if prompt == self.answered else prompt  # the same again means that it was wrong
            raise paramiko.AuthenticationException
        return [self.password] * len(prompts)


def authenticate(transport: paramiko.Transport, hop: hops.Hop, given: Credentials) -> None:
    still_needed = _offer_key(transport, hop.username, given)
    prompts = _Prompts(given.password or "")
    accepted, password_failed = "the key", False
    if given.password and not transport.is_authenticated():
        try:
            still_needed, accepted = _offer_password(transport, hop.username, prompts), "the password"
        except paramiko.BadAuthenticationType as refusal:
            password_failed = not still_needed or "password" in refusal.allowed_types
        except paramiko.AuthenticationException:
            password_failed = True
    if transport.is_authenticated():
        return
    if prompts.unanswered:
        problem = f"asks for a second factor ({prompts.unanswered[:100]!r}). {SECOND_FACTOR}"
    elif not transport.is_active() and not prompts.answered:
        raise EOFError
    elif not still_needed:
        problem = _refusal(hop.username, given)
    elif password_failed:
        problem = f"accepted the key of {hop.username}, and refused the password"
    elif "password" in still_needed and not given.password:
        problem = f"accepted the key of {hop.username}, and also wants the password. Add it to the machine"
    elif "publickey" in still_needed and not given.key:
        problem = f"accepted the password of {hop.username}, and also wants a key. Add it to the machine"
    else:
        wanted = ", ".join(still_needed)[:100]
        problem = f"accepted {accepted} of {hop.username}, and wants a second factor ({wanted}). {SECOND_FACTOR}"
    raise LinkFailed(f"{hop.place} {problem}.", Host.State.REFUSED)


def _offer_key(transport: paramiko.Transport, username: str, given: Credentials) -> list[str]:
    """Offer the key with its certificate, and then bare. Returns the methods that are still needed, if it was taken."""
    if given.key:
        for certificate in dict.fromkeys([given.certificate, None]):
            with contextlib.suppress(paramiko.AuthenticationException):
                return transport.auth_publickey(username, keys.load(given.key, certificate))
    return []


def _offer_password(transport: paramiko.Transport, username: str, prompts: _Prompts) -> list[str]:
    try:
        return transport.auth_password(username, prompts.password, fallback=False)
    except paramiko.BadAuthenticationType as refusal:
        if "keyboard-interactive" not in refusal.allowed_types:
            raise
    return transport.auth_interactive(username, prompts)


def _refusal(username: str, given: Credentials) -> str:
    key = "the key with its certificate" if given.certificate else "the key"
    tried = " and ".join(name for name, has in ((key, given.key), ("the password", given.password)) if has)
    if not tried:
        return "needs a key or a password of its own"
    expired = given.certificate and certificates.expiry_if_past(given.certificate)
    advice = f". The certificate expired at {expired:%Y-%m-%d %H:%M} UTC: store a new one" if expired else ""
    return f"refused {tried} of {username}{advice}"
