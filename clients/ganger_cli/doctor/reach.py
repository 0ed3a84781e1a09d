"""Why an address does not answer. gRPC says only that it failed, so each step is taken alone."""

import socket
import ssl
from typing import NamedTuple

from ganger.system.addresses import split_address
from ganger_cli.doctor.findings import Remedy

STEP_SECONDS = 1.5
_EXPIRED, _NOT_YET_VALID, _WRONG_NAME, _WRONG_ADDRESS = 10, 9, 62, 64
"""OpenSSL's codes."""
_ON_THE_HEAD = "on that host, `ganger doctor --dir DIR` says why"
_NEW_CONFIG = "ask an admin for a new invitation, and `ganger login` with it", Remedy.LOG_IN_AGAIN


class Fault(NamedTuple):
    cause: str
    fix: str
    remedy: Remedy | None = None


def find_fault(address: str, authority: str) -> Fault:
    host, port = split_address(address)
    try:
        with socket.create_connection((host, int(port)), STEP_SECONDS) as connection:
            return _greet(connection, host, authority)
    except (ValueError, OverflowError):
        return Fault("no host has such a name or port", "correct the address")
    except socket.gaierror:
        return Fault(f"the name {host} is unknown here", "add it to DNS or to /etc/hosts")
    except ConnectionRefusedError:
        return Fault(
            "nothing listens there", f"start the service; {_ON_THE_HEAD}", Remedy.LOOK_ON_THE_HEAD
        )
    except OSError as error:
        cause = f"no connection can be made ({error.strerror or 'timed out'})"
        return Fault(cause, f"see that {host} is up, and that no firewall blocks port {port}")


def _greet(connection: socket.socket, host: str, authority: str) -> Fault:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["h2"])
    try:
        if authority:
            context.load_verify_locations(cadata=authority)
    except (ssl.SSLError, TypeError):
        return Fault("ca_certificate in the configuration is damaged", *_NEW_CONFIG)
    stranger = Fault(
        "what listens there does not speak for Ganger", _ON_THE_HEAD, Remedy.LOOK_ON_THE_HEAD
    )
    try:
        context.wrap_socket(connection, server_hostname=host).close()
    except ssl.SSLCertVerificationError as error:
        if not authority:
            return Fault("it speaks TLS, and the configuration has no ca_certificate", *_NEW_CONFIG)
        return _distrust(error.verify_code, host)
    except TimeoutError:
        cause = "it takes connections and says nothing, so it is frozen or overloaded"
        return Fault(cause, f"restart it; {_ON_THE_HEAD}", Remedy.LOOK_ON_THE_HEAD)
    except OSError:
        if authority:
            return Fault("it does not speak TLS, as the configuration expects", *_NEW_CONFIG)
    return stranger


def _distrust(code: int, host: str) -> Fault:
    renew = "on that host, run `ganger certificate renew{}` and restart the services"
    if code == _EXPIRED:
        return Fault("its certificate has expired", renew.format(""))
    if code == _NOT_YET_VALID:
        return Fault("its certificate is not valid yet", "set the clocks of both hosts")
    if code in (_WRONG_NAME, _WRONG_ADDRESS):
        return Fault(f"its certificate is not for {host}", renew.format(f" --address {host}"))
    return Fault("its certificate is from another cluster's authority", *_NEW_CONFIG)
