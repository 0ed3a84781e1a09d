"""Keeps a namespace's ConfigMaps and Secrets from choosing a container's GPUs.

The device plugin names the granted ones in a variable, and `envFrom` would override it. No entry of
`env` can undo that, so each source is replaced by references to its other keys.
"""

from urllib.parse import quote

from ganger_agent.kubernetes.api import Api, ApiError, Json, path_of

_DEVICES = "NVIDIA_VISIBLE_DEVICES"
_SOURCES = {
    "configMapRef": ("configmaps", "configMapKeyRef"),
    "secretRef": ("secrets", "secretKeyRef"),
}


class MissingSourceError(ApiError):
    """Somebody may yet make it."""


async def spell_out_sources(api: Api, namespace: str, container: Json) -> None:
    sources, own = container.get("envFrom") or (), container.get("env") or []
    risky = any(_DEVICES.startswith(source.get("prefix") or "") for source in sources)
    if not risky or any(entry["name"] == _DEVICES for entry in own):
        return
    found: dict[str, Json] = {}
    for source in sources:
        for field in filter(source.get, _SOURCES):
            (kind, reference), named = _SOURCES[field], source[field]
            for key in await _keys(api, kind, namespace, named):
                found[(source.get("prefix") or "") + key] = {reference: named | {"key": key}}
    found.pop(_DEVICES, None)
    spelt_out = [{"name": name, "valueFrom": origin} for name, origin in found.items()]
    container["envFrom"], container["env"] = [], spelt_out + own


async def _keys(api: Api, kind: str, namespace: str, named: Json) -> list[str]:
    try:
        source = await api.get(path_of(kind, namespace, quote(str(named.get("name")), safe="")))
    except ApiError as error:
        if error.status != 404:
            raise
        if not named.get("optional"):
            raise MissingSourceError(404, str(error)) from None
        return []
    return list(source.get("data") or ())
