"""Gives a pod a volume for its copy of a snapshot, which the agent fills before anything runs."""

from typing import Any

from ganger.snapshots.listing import IMAGE_PATH, POD_CONTAINER, POD_READY_FILE
from ganger_jobs.model.spec import Pod
from ganger_jobs.runtimes.kubernetes.devices import VISIBLE_DEVICES

Json = dict[str, Any]
_WAIT = 'until [ -e "$0" ]; do sleep 0.1 || sleep 1; done; cat "$0"; rm "$0"'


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
    spec["initContainers"].insert(0, waiter)
