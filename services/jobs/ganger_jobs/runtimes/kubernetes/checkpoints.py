"""The sidecar through which a resumable job's pod reports its checkpoints.

Kubernetes stops it after the main container. It leaves the time of the last checkpoint as its
termination message, so that one which is saved just before the exit counts too.
"""

from typing import Any

from ganger.runtimes import CHECKPOINT_SIDECAR, POD_CHECKPOINT_FILE
from ganger_jobs.runtimes.kubernetes.devices import VISIBLE_DEVICES

Json = dict[str, Any]
_SCRIPT = (
    f"note() {{ stat -c %Y {POD_CHECKPOINT_FILE} >/dev/termination-log 2>/dev/null; }}; "
    "trap 'note; exit 0' TERM; while :; do note; sleep 5 & wait; done"
)
_FROM_MAIN = ("image", "imagePullPolicy", "securityContext")
_RESOURCES = {"requests": {"cpu": "0", "memory": "0"}, "limits": {"cpu": "500m", "memory": "64Mi"}}
"""The sidecar requests nothing, since the pod's room was granted without it."""


def add_checkpoint_sidecar(spec: Json, main: Json) -> None:
    mount = {"name": CHECKPOINT_SIDECAR, "mountPath": POD_CHECKPOINT_FILE.rpartition("/")[0]}
    spec["volumes"].append({"name": CHECKPOINT_SIDECAR, "emptyDir": {}})
    for container in spec["containers"]:
        container["volumeMounts"] = [*(container.get("volumeMounts") or ()), mount]
    sidecar = {key: main[key] for key in _FROM_MAIN if key in main} | {
        "name": CHECKPOINT_SIDECAR,
        "command": ["sh", "-c", _SCRIPT],
        "env": [{"name": VISIBLE_DEVICES, "value": "void"}],
        "restartPolicy": "Always",
        "resources": _RESOURCES,
        "volumeMounts": [mount],
    }
    spec["initContainers"].append(sidecar)
