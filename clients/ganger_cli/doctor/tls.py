"""The services' certificate, and the authority that signed it."""

import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature

from ganger.errors import GangerError
from ganger.system.addresses import is_loopback, split_address
from ganger.system.files import read_text
from ganger_cli.admin.certificates import describe_server_certificate, read_hosts
from ganger_cli.doctor.files import quoted
from ganger_cli.doctor.findings import Finding, ok, problem, warning
from ganger_common.config.cluster_dir import ClusterDir
from ganger_common.settings import SERVICES

SOON = timedelta(days=30)
_FROM_BACKUP = "take tls/ from a backup"


def check_tls(cluster: ClusterDir) -> Finding:
    tls, services = cluster.directory / "tls", [cluster.service(name) for name in SERVICES]
    if not tls.exists():
        named = [at for each in services for at in (each.address, each.listen, each.metrics)]
        outside = (each for each in named if each and not is_loopback(split_address(each).host))
        if public := next(outside, None):
            message = f"{public} is not on loopback, so it needs TLS, and there is no {tls}"
            fix = f"{_FROM_BACKUP}, or make a new cluster with `ganger init --address HOST`"
            return problem("tls", message, fix)
        return ok("tls", "none is needed on loopback")
    try:
        authority = _read(tls / "ca.crt")
        dialled = read_hosts([split_address(each.address).host for each in services])
    except ValueError:
        return problem("tls", f"{tls / 'ca.crt'}: not a certificate in PEM form", _FROM_BACKUP)
    except GangerError as error:
        return problem("tls", error.message, f"{_FROM_BACKUP}, or correct cluster.toml")

    def renewal(hosts: list[str]) -> str:
        flags = "".join(f" --address {host}" for host in dict.fromkeys(hosts))
        command = f"ganger certificate renew --dir {quoted(cluster.directory)}{flags}"
        return f"`{command}`, and restart the services"

    try:
        hosts, expiry = describe_server_certificate(tls)
    except GangerError as error:
        return problem("tls", error.message, renewal(dialled))
    certificate, now = _read(tls / "server.crt"), datetime.now(UTC)
    if fault := _mismatch(tls, certificate, authority):
        return problem("tls", fault, renewal([]))
    if expiry < now:
        return problem("tls", f"the certificate expired on {expiry:%Y-%m-%d}", renewal([]))
    if now < (start := certificate.not_valid_before_utc):
        message = f"the certificate is good only from {start:%Y-%m-%d}, and it is {now:%Y-%m-%d}"
        return problem("tls", message, f"set this host's clock; if that is right, {renewal([])}")
    if missing := [host for host in dialled if host not in hosts]:
        message = f"hosts dial {missing[0]}, and the certificate is for {', '.join(hosts)}"
        return problem("tls", message, renewal([*hosts, *missing]))
    if expiry < now + SOON:
        return warning("tls", f"the certificate expires on {expiry:%Y-%m-%d}", renewal([]))
    return ok("tls", f"the certificate is good for {', '.join(hosts)} until {expiry:%Y-%m-%d}")


def _read(path: Path) -> x509.Certificate:
    return x509.load_pem_x509_certificate(read_text(path).encode())


def _mismatch(tls: Path, certificate: x509.Certificate, authority: x509.Certificate) -> str:
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(tls / "server.crt", tls / "server.key", password="")
        certificate.verify_directly_issued_by(authority)
    except ssl.SSLError:
        return "server.crt and server.key are damaged, or not a pair"
    except OSError as error:
        return f"{tls / 'server.key'}: {error.strerror}"
    except (ValueError, TypeError, InvalidSignature):
        return "server.crt was not signed by ca.crt, which is all that hosts trust"
    return ""
