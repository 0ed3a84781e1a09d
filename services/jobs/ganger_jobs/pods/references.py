"""What `fieldRef` may name, and its value once the replica is placed."""

import re
from collections.abc import Mapping

from ganger_jobs.documents.fields import Fields
from ganger_jobs.frameworks.network import Placement
from ganger_jobs.model.spec import Pod

_ADDRESSES = ("status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs")
_PLAIN = (
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    *_ADDRESSES,
)
_MARK = re.compile(r"""metadata\.(labels|annotations)\[['"]([^'"]+)['"]\]""")


def read_field_path(reference: Fields) -> str:
    reference.skip("apiVersion")
    path = reference.word("fieldPath", required=True)
    if mark := _MARK.fullmatch(path):
        return f"metadata.{mark[1]}['{mark[2]}']"
    if path not in _PLAIN:
        offered = f"{', '.join(_PLAIN)}, metadata.labels['KEY'] or metadata.annotations['KEY']"
        raise reference.error(f"{path!r:.80} is not one of {offered}", "fieldPath")
    return path


def pod_fields(
    pod: Pod,
    *,
    name: str,
    namespace: str,
    uid: str,
    labels: Mapping[str, str],
    placement: Placement,
) -> dict[str, str]:
    """Every field, by its path. `labels` override the template's."""
    return {
        "metadata.name": name,
        "metadata.namespace": namespace,
        "metadata.uid": uid,
        "spec.nodeName": placement.node,
        "spec.serviceAccountName": pod.service_account,
        **dict.fromkeys(_ADDRESSES, placement.address),
        **{f"metadata.labels['{key}']": value for key, value in {**pod.labels, **labels}.items()},
        **{f"metadata.annotations['{key}']": value for key, value in pod.annotations.items()},
    }
