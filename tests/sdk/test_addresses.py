import pytest

from ganger import GangerError
from ganger.system.addresses import join_address, split_address
from ganger.transport import require_loopback


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("head:7700", ("head", "7700")),
        ("[::1]:7700", ("::1", "7700")),
        ("head", ("head", "")),
        ("[::1]", ("::1", "")),
    ],
)
def test_an_address_splits_into_host_and_port(text, parts):
    assert split_address(text) == parts
    assert join_address(*parts).removesuffix(":") == text


@pytest.mark.parametrize("address", ["localhost", "head:1", "127.0.0.1.example:1", "[::]:1"])
def test_only_a_loopback_host_with_a_port_may_go_without_tls(address):
    require_loopback("[::1]:1")
    with pytest.raises(GangerError, match="needs TLS"):
        require_loopback(address)
