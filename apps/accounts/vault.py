"""Credentials that the server must be able to read again. They are stored encrypted, under its secret key."""

import base64
import json
from typing import TYPE_CHECKING, Any

from django.utils.crypto import salted_hmac

from apps.errors import Unavailable

if TYPE_CHECKING:
    from cryptography.fernet import Fernet


def seal(value: Any) -> str:
    return _cipher().encrypt(json.dumps(value).encode()).decode()


def unseal(sealed: str, default: Any = None) -> Any:
    from cryptography.fernet import InvalidToken

    try:
        return json.loads(_cipher().decrypt(sealed)) if sealed else default
    except InvalidToken:
        message = "A credential was stored under another secret key. Restore that key, or enter the credential again."
        raise Unavailable("credential_unreadable", message) from None


def _cipher() -> "Fernet":
    from cryptography.fernet import Fernet  # not at start-up, which every CLI command pays for

    return Fernet(base64.urlsafe_b64encode(salted_hmac("vault", "key", algorithm="sha256").digest()))
