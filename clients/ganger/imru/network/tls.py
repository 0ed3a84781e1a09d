"""Mutual TLS 1.3 between two ends that share a secret.

Both derive the same Ed25519 key from it, and trust that key's certificate and nothing else.
"""

import ssl
import tempfile
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey


def context(seed: bytes, *, server: bool) -> ssl.SSLContext:
    key = Ed25519PrivateKey.from_private_bytes(seed)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "ganger-imru")])
    # The key lives no longer than its link, so the dates need not depend on anyone's clock.
    dates = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates)
    certificate = builder.sign(key, None).public_bytes(serialization.Encoding.PEM)

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    tls.minimum_version = ssl.TLSVersion.TLSv1_3
    tls.check_hostname = False
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(cadata=certificate.decode())
    if server:
        tls.num_tickets = 0
    # `ssl` reads keys only from files, so the file's copy is locked with the secret.
    password = seed.hex().encode()
    locked = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(password),
    )
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(certificate + locked)
        tls.load_cert_chain(file.name, password=password)
    return tls
