"""A `JobSpec` as bytes. Rebuilding one consults neither the site file nor the manifest's rules."""

from functools import cache
from typing import TYPE_CHECKING

import msgspec

from ganger_jobs.model.spec import JobSpec

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_VERSION = 1


def dump_spec(spec: JobSpec) -> bytes:
    """JSON that holds the values of secrets: it is for the service's own database only."""
    return msgspec.json.encode((_VERSION, spec))


def load_spec(data: bytes | str) -> JobSpec:
    """Rebuild what `dump_spec` was given."""
    return _reader().validate_json(data)[1]


@cache
def _reader() -> "TypeAdapter[tuple[int, JobSpec]]":
    """Made on first use: pydantic would double the time that the service takes to import."""
    from pydantic import ConfigDict, TypeAdapter

    return TypeAdapter(tuple[int, JobSpec], config=ConfigDict(val_json_bytes="base64"))
