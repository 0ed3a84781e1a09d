"""Network addresses as text. Nothing here looks a name up."""

import ipaddress
from typing import NamedTuple


class Address(NamedTuple):
    host: str
    """Without the brackets of an IPv6 address."""
    port: str
    """The port as it was written, so perhaps empty or not a number."""


def split_address(address: str) -> Address:
    """Split `HOST:PORT` or `[IPV6]:PORT`. Text with no port is all host."""
    host, colon, port = address.rpartition(":")
    if not colon or address.endswith("]"):
        host, port = address, ""
    return Address(host.strip("[]"), port)


def join_address(host: str, port: int | str) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    """By its spelling alone, for a name may lead anywhere."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
