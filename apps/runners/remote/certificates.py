"""OpenSSH user certificates, as in a -cert.pub file."""

import time
from datetime import UTC, datetime

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from apps.errors import Invalid


def checked(pasted: str, unlocked_key: str | None) -> str:
    """A pasted certificate as one line, for the vault. It must be a user's, and of that key."""
    text = " ".join(pasted.lstrip("\ufeff").split()[:2])
    certificate = _load(text)
    if not unlocked_key:
        raise Invalid("invalid_certificate", "A certificate needs its private key.")
    if certificate.public_key() != serialization.load_ssh_private_key(unlocked_key.encode(), None).public_key():
        raise Invalid("invalid_certificate", "The certificate is for another key.")
    return text


def expiry_if_past(text: str) -> datetime | None:
    end = _load(text).valid_before
    return datetime.fromtimestamp(end, UTC) if end <= time.time() else None


def _load(text: str) -> serialization.SSHCertificate:
    try:
        found = serialization.load_ssh_public_identity(text.encode())
    except (ValueError, UnsupportedAlgorithm):
        found = None
    if not isinstance(found, serialization.SSHCertificate) or found.type != serialization.SSHCertificateType.USER:
        raise Invalid(
            "invalid_certificate", "That is no OpenSSH user certificate. Give the file that ends in -cert.pub."
        )
    return found
