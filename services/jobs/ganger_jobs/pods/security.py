"""What a pod asks about its confinement, where Kubernetes is not there to see to it."""

from dataclasses import replace

from ganger_jobs.documents.fields import Fields
from ganger_jobs.model.spec import Container

_ORDINARY_RUNTIMES = ("", "crun", "runc")


def check_runtime_class(pod: Fields) -> None:
    """Any but NVIDIA's may be a sandbox, for code that its submitter does not trust."""
    name = pod.word("runtimeClassName")
    if name not in _ORDINARY_RUNTIMES and "nvidia" not in name:
        message = "can be honoured only on Kubernetes: remove it to run without that runtime"
        pod.obstacle(message, "runtimeClassName")


def with_security(container: Container, fields: Fields, pod: Fields, user: str) -> Container:
    """A container's `securityContext` overrides its pod's. `user` is the submitter."""
    if not (fields.has("securityContext") or pod.has("securityContext")):
        return container
    own, shared = fields.child("securityContext"), pod.child("securityContext")
    shared.skip("runAsUser", "runAsGroup", "runAsNonRoot")

    def holder(key: str) -> Fields:
        return own if own.has(key) else shared

    for context in (own, shared):
        for profile in map(context.child, ("seccompProfile", "appArmorProfile")):
            profile.skip("type")  # A `localhostProfile` stays unread, and so is refused.
    uid = holder("runAsUser").integer("runAsUser")
    if uid is not None and user != "root":
        message = "holds only for root's jobs: any other runs under its submitter's account"
        holder("runAsUser").warn(message, "runAsUser")
    return replace(
        container,
        run_as_user=uid,
        run_as_group=holder("runAsGroup").integer("runAsGroup"),
        run_as_non_root=holder("runAsNonRoot").flag("runAsNonRoot"),
        read_only_root=own.flag("readOnlyRootFilesystem"),
    )
