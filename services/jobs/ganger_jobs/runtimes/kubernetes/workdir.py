"""Gives a pod a volume for its copy of a snapshot, which the agent fills before anything runs.

A sidecar, which Kubernetes stops last, holds the pod while the agent reads the copy back.
"""

from typing import Any

from ganger.snapshots.listing import (
    IMAGE_PATH,
    POD_CONTAINER,
    POD_ENDED_FILE,
    POD_HOLD_SECONDS,
    POD_READY_FILE,
    POD_RELEASED_FILE,
    POD_SIDECAR,
)
from ganger_jobs.model.spec import Pod
from ganger_jobs.runtimes.kubernetes.devices import VISIBLE_DEVICES

Json = dict[str, Any]
_WAIT = 'until [ -e "$0" ]; do sleep 0.1 || sleep 1; done; cat "$0"; rm "$0"'
_HOLD = (
    "trap 'ended=1' TERM; until [ \"$ended\" ]; do sleep 5 & wait; done; "
    f": > {POD_ENDED_FILE}; sleep {POD_HOLD_SECONDS} & "
    f"until [ -e {POD_RELEASED_FILE} ] || ! kill -0 $! 2>/dev/null; do sleep 0.1 || sleep 1; done"
)
_RESOURCES = {"requests": {"cpu": "0", "memory": "0"}, "limits": {"cpu": "1", "memory": "128Mi"}}
"""The sidecar asks for nothing, since the pod's room was granted without it."""


def add_workdir(spec: Json, written: dict[str, Json], pod: Pod) -> None:
    """`written` has the containers of `spec` by name."""
    mount = {"name": POD_CONTAINER, "mountPath": IMAGE_PATH}
    spec["volumes"].append({"name": POD_CONTAINER, "emptyDir": {}})
    for container in pod.containers + pod.init_containers:
        own = written[container.name]
        own["volumeMounts"] = [*(own.get("volumeMounts") or ()), mount]
        if container.working_directory:
            own["workingDir"] = container.working_directory
    # As the main container, so that the files are its user's and no other image is pulled.
    main = written[pod.containers[0].name]
    alike = ("image", "imagePullPolicy", "securityContext", "resources")
    waiter = {key: main[key] for key in alike if key in main} | {
        "name": POD_CONTAINER,
        "command": ["/bin/sh", "-c", _WAIT, POD_READY_FILE],
        "env": [{"name": VISIBLE_DEVICES, "value": "void"}],
        "workingDir": IMAGE_PATH,
        "volumeMounts": [mount],
    }
    own_mount = {"name": POD_SIDECAR, "mountPath": POD_ENDED_FILE.rpartition("/")[0]}
    spec["volumes"].append({"name": POD_SIDECAR, "emptyDir": {}})
    sidecar = waiter | {
        "name": POD_SIDECAR,
        "command": ["/bin/sh", "-c", _HOLD],
        "restartPolicy": "Always",
        "resources": _RESOURCES,
        "volumeMounts": [mount | {"readOnly": True}, own_mount],
    }
    spec["initContainers"][:0] = [waiter, sidecar]
