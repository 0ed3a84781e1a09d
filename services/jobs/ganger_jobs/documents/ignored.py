"""Real fields that a runtime does not act on. Those named here are harmless; any other is refused.

A field is harmless if a job that goes without it does the same work, or fails for all to see.
"""

_HARMLESS = {
    # Kubernetes' own records.
    *("creationTimestamp", "deletionGracePeriodSeconds", "deletionTimestamp", "finalizers"),
    *("generateName", "generation", "managedFields", "name", "namespace", "ownerReferences"),
    *("resourceVersion", "selfLink", "uid"),
    # Directly under `spec`, where `runPolicy` has them too and wins, as in Kubeflow.
    *("backoffLimit", "cleanPodPolicy", "schedulingPolicy", "suspend", "ttlSecondsAfterFinished"),
    # Where and when a replica starts. A gang is placed whole, on room that is its own.
    *("elasticPolicy", "metrics", "minResources", "scheduleTimeoutSeconds", "schedulingGroup"),
    *("podAffinity", "podAntiAffinity", "preferredDuringSchedulingIgnoredDuringExecution"),
    *("os", "overhead", "preemptionPolicy", "priority", "schedulerName", "tolerations"),
    *("ephemeral-storage", "resizePolicy", "sizeLimit", "topologySpreadConstraints"),
    # A replica has its host's network, and granted ports.
    *("dnsPolicy", "enableServiceLinks", "hostname", "hostnameOverride", "options", "subdomain"),
    *("containerPort", "hostIP", "hostNetwork", "hostPort", "protocol", "setHostnameAsFQDN"),
    *("hostIPC", "hostPID", "shareProcessNamespace", "sshAuthMountPath"),
    # What is missing for lack of these is refused by whoever is asked for it.
    *("automountServiceAccountToken", "serviceAccount", "serviceAccountName"),
    *("imagePullPolicy", "imagePullSecrets"),
    # A replica has its submitter's rights: no more whatever it asks, and all that they have anyway.
    *("allowPrivilegeEscalation", "capabilities", "hostUsers", "privileged", "procMount"),
    *("fsGroup", "fsGroupChangePolicy", "supplementalGroups", "supplementalGroupsPolicy"),
    *("seLinuxChangePolicy", "seLinuxOptions", "sysctls", "windowsOptions"),
    *("defaultUser", "mode", "user"),
    # Nothing is restarted or held back for a probe, and nobody attaches to a container.
    *("livenessProbe", "readinessGates", "readinessProbe", "startupProbe"),
    *("stdin", "stdinOnce", "terminationMessagePath", "terminationMessagePolicy", "tty"),
}
_REMEDIES = {
    "activeDeadlineSeconds": "give the job that deadline",
    "claims": "ask for devices in limits",
    "hostAliases": "use the addresses themselves",
    "httpGet": "use an exec hook",
    "postStart": "run it in an init container, or at the start of the command",
    "resourceClaims": "ask for devices in a container's limits",
    "resources": "give the containers their resources",
    "restartPolicy": "give it to the replica type",
    "tcpSocket": "use an exec hook",
}


def is_harmless(key: str, parent: str) -> bool:
    """`parent` is the path of the mapping that has the field."""
    duplicate = key == "activeDeadlineSeconds" and parent == "spec"
    return key in _HARMLESS or key.startswith("hugepages-") or duplicate


def why_refused(key: str) -> str:
    remedy = _REMEDIES.get(key, "remove it if the job can do without")
    return f"can be honoured only on Kubernetes: {remedy}"
