"""Private keys, as people paste them."""

import io

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from apps.errors import Invalid

_KINDS: dict[type, type[paramiko.PKey]] = {
    ed25519.Ed25519PrivateKey: paramiko.Ed25519Key,
    ec.EllipticCurvePrivateKey: paramiko.ECDSAKey,
    rsa.RSAPrivateKey: paramiko.RSAKey,
}


def unlock(pasted: str, passphrase: str | None) -> str:
    """Convert a pasted key to OpenSSH's format with no passphrase, for the vault."""
    text = "\n".join(line.strip() for line in pasted.lstrip("\ufeff").strip().splitlines()) + "\n"
    if "PRIVATE KEY-----" not in text:
        raise Invalid(
            "invalid_key",
            "That is not a private key in OpenSSH's or PEM format. Give the file without .pub; export a .ppk first.",
        )
    read = serialization.load_ssh_private_key if "OPENSSH PRIVATE" in text else serialization.load_pem_private_key
    try:
        key = read(text.encode(), passphrase.encode() if passphrase else None)
        if not isinstance(key, tuple(_KINDS)):
            raise UnsupportedAlgorithm("")
    except UnsupportedAlgorithm as error:
        if "cipher" in str(error).lower():
            raise Invalid(
                "invalid_key", "The key's cipher is not supported. `ssh-keygen -p` saves it with a usual one."
            ) from None
        raise _other_kind() from None
    except (ValueError, TypeError):
        cause = "the passphrase is wrong or not needed" if passphrase else "it needs its passphrase"
        raise Invalid("key_locked", f"The private key cannot be read: {cause}, or it is damaged.") from None
    try:
        plain = serialization.NoEncryption()
        return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, plain).decode()
    except ValueError:  # a curve that SSH does not have
        raise _other_kind() from None


def load(unlocked: str, certificate: str | None = None) -> paramiko.PKey:
    parsed = serialization.load_ssh_private_key(unlocked.encode(), None)
    key = next(ours for kind, ours in _KINDS.items() if isinstance(parsed, kind)).from_private_key(
        io.StringIO(unlocked)
    )
    if certificate:
        key.public_blob = paramiko.pkey.PublicBlob.from_string(certificate)
    return key


def _other_kind() -> Invalid:
    return Invalid("invalid_key", "Use an Ed25519, ECDSA or RSA key as ssh-keygen makes it, with no hardware token.")
