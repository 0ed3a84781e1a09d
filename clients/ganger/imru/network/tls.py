"""A job's key and certificate. The caller and the tasks all show it, and trust no other."""

import ssl
import tempfile
from datetime import UTC, datetime
from pathlib import Path


def new_key() -> bytes:
    """A private key and its self-signed certificate, in PEM form."""
    # Only the caller makes one, so tasks are spared this import.
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key, pem = Ed25519PrivateKey.generate(), serialization.Encoding.PEM
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "ganger-imru")])
    # The key lives no longer than its job, so the dates need not depend on anyone's clock.
    dates = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates).sign(key, None)
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return certificate.public_bytes(pem) + private


class Credentials:
    """Mutual TLS 1.3 with a key from `new_key`, for either end of a connection."""

    def __init__(self, key_file: Path) -> None:
        self.client = _context(ssl.PROTOCOL_TLS_CLIENT, key_file)
        self.server = _context(ssl.PROTOCOL_TLS_SERVER, key_file)
        self.server.num_tickets = 0

    @classmethod
    def of(cls, key: bytes) -> "Credentials":
        # `ssl` reads keys only from files.
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(key)
            return cls(Path(file.name))


def _context(side: int, key_file: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(side)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(key_file)
    context.load_cert_chain(key_file)
    return context
