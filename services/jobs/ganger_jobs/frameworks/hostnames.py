"""Replicas' Kubernetes host names, which do not resolve on plain hosts, become their addresses.

A replica's name is also a fine name for a folder or a run, so it counts as a host only with a
domain, a port or a URL's scheme, or as the value of something like `MASTER_ADDR` or `--ps_hosts`.
"""

import re
from collections.abc import Callable, Sequence
from functools import cached_property

from ganger.system.addresses import join_address
from ganger_jobs.frameworks.network import Network
from ganger_jobs.model.spec import JobSpec, Pod, ReplicaId

_ABOUT_HOSTS = re.compile(
    r"addr|endpoint|(host|master|coordinator|server|tracker|(^|[_.-])(ip|ur[il]))s?$", re.I
)
_SETTING_BEFORE = re.compile(r"""(?:([\w.-]+)=|(-[\w.-]+)\s+)["']?$""")
_LOOK_BACK = 48


class HostNames:
    """Finds replicas' host names in one job's commands and variables, and replaces them."""

    def __init__(self, spec: JobSpec, name_of: Callable[[ReplicaId], str]) -> None:
        self._spec = spec
        self._name_of = name_of
        self._prefix = f"{spec.name}-"

    def named_in(self, pod: Pod) -> frozenset[ReplicaId]:
        """The replicas whose names the pod's commands and variables spell out."""
        texts: list[str] = []
        for container in pod.init_containers + pod.containers:
            texts += [*container.command, *(variable.value for variable in container.env)]
        text = "\n".join(texts)
        if self._prefix not in text:
            return frozenset()
        names = (found["name"] for found in self._pattern.finditer(text))
        return frozenset(filter(None, map(self._by_name.get, names)))

    def replica_at(self, host: str) -> ReplicaId | None:
        found = self._pattern.fullmatch(host)
        return self._by_name.get(found["name"]) if found else None

    def resolve_command(self, command: Sequence[str], network: Network) -> list[str]:
        flags = ["", *(word if word.startswith("-") else "" for word in command)]
        return [
            self.resolve(flag if "=" not in flag else "", word, network)
            for flag, word in zip(flags, command, strict=False)
        ]

    def resolve(self, setting: str, text: str, network: Network) -> str:
        """`setting` is the variable or flag whose value the text is."""
        if self._prefix not in text:
            return text
        list_goes_on_at = 0 if _ABOUT_HOSTS.search(setting) else -1

        def address(found: re.Match[str]) -> str:
            nonlocal list_goes_on_at
            replica = self._by_name.get(found["name"])
            if replica is None or replica not in network.placements:
                return found[0]
            if not (found.start() == list_goes_on_at or _is_plainly_a_host(found)):
                return found[0]
            list_goes_on_at = found.end() + 1 if text.startswith(",", found.end()) else -1
            if not found["port"]:
                return network.host(replica)
            if int(found["port"]) == self._spec.group(replica.type).manifest_port:
                return network.endpoint(replica)
            return join_address(network.host(replica), found["port"])

        return self._pattern.sub(address, text)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        job, namespace = re.escape(self._spec.name), re.escape(self._spec.namespace)
        # MPI's second operator puts the job's name between the pod's and the namespace.
        domain = rf"(?:\.{job})?(?:\.{namespace}(?:\.svc(?:\.cluster\.local)?)?)?"
        return re.compile(
            rf"(?:(?<=://)|(?<![\w./-]))(?P<name>{job}-[a-z0-9-]{{1,62}})(?P<domain>{domain})"
            r"(?::(?P<port>\d{1,5}))?(?![\w-]|\.\w)",
            re.ASCII,
        )

    @cached_property
    def _by_name(self) -> dict[str, ReplicaId]:
        return {self._name_of(replica): replica for replica in self._spec.replicas}


def _is_plainly_a_host(found: re.Match[str]) -> bool:
    before = found.string[max(found.start() - _LOOK_BACK, 0) : found.start()]
    if found["domain"] or found["port"] or found.string.startswith(":$", found.end()):
        return True
    if before.endswith(("tcp://", "grpc://", "http://", "https://")):
        return True
    setting = _SETTING_BEFORE.search(before)
    return bool(setting and _ABOUT_HOSTS.search(setting[1] or setting[2]))
