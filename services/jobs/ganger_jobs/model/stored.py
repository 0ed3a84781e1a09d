"""A `JobSpec` as bytes. Rebuilding one consults neither the site file nor the manifest's rules."""

import msgspec

from ganger_jobs.model.spec import JobSpec

_VERSION = 1


def dump_spec(spec: JobSpec) -> bytes:
    """JSON that holds the values of secrets: it is for the service's own database only."""
    return msgspec.json.encode((_VERSION, spec))


def load_spec(data: bytes | str) -> JobSpec:
    """Rebuild what `dump_spec` was given."""
    return msgspec.json.decode(data, type=tuple[int, JobSpec], strict=False)[1]
