"""Network addresses as text. Nothing here looks a name up."""

import ipaddress


def is_loopback(address: str) -> bool:
    """By its spelling alone, for a name may lead anywhere."""
    host = address.rpartition(":")[0].strip("[]")
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
