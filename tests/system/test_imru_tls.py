"""IMRU on a cluster that uses TLS."""

import gc
import ipaddress
import ssl
from datetime import UTC, datetime

import numpy as np
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ganger import imru
from ganger.imru.network.links import Link
from tests.imru.jobs import Once, job


def write_certificates(directory):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    dates = datetime(2000, 1, 1, tzinfo=UTC), datetime(2100, 1, 1, tzinfo=UTC)
    hosts = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates)
    pem = serialization.Encoding.PEM
    certificate = builder.add_extension(hosts, False).sign(key, hashes.SHA256()).public_bytes(pem)
    directory.mkdir(parents=True)
    (directory / "ca.crt").write_bytes(certificate)
    (directory / "server.crt").write_bytes(certificate)
    (directory / "server.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


def test_every_link_is_encrypted(start_cluster, tmp_path):
    @imru.mapper
    def links(_, vector):
        found = [link._socket for link in gc.get_objects() if type(link) is Link]
        return [(vector.sum(), [isinstance(link, ssl.SSLSocket) for link in found])]

    write_certificates(tmp_path / "cluster" / "tls")
    cluster = start_cluster(nodes=2)
    assert cluster.config.ca_certificate
    runtime = imru.Cluster(config=cluster.config, python="{GANGER_PYTHON}", working_directory="/")
    looking = job(mapper=links, update=Once(np.ones(2**20)), partitions=range(3))
    [seen] = imru.run(looking, runtime)
    # Each mapper has two links to the caller and one to its parent; the first also has a child.
    assert sorted(seen) == [(2**20, [True] * count) for count in (3, 3, 4)]
