"""A replica type and its pod template become a `ReplicaGroup`."""

import json
import posixpath
from dataclasses import replace
from typing import ClassVar, NamedTuple

from ganger.errors import GangerError, Reason
from ganger.runtimes import MOUNTS_LABEL, USER_LABEL, Runtime
from ganger_jobs.documents.fields import Fields
from ganger_jobs.documents.resources import (
    Amounts,
    in_ganger_units,
    pod_requests,
    read_requests,
    with_defaults,
)
from ganger_jobs.frameworks import Framework, Settings
from ganger_jobs.model.spec import Container, Pod, ReplicaGroup, RestartPolicy
from ganger_jobs.pods.environment import EnvironmentReader
from ganger_jobs.pods.expansion import escape
from ganger_jobs.pods.moving import MovingVolumeReader
from ganger_jobs.pods.placement import NodeChoice, read_node_choice
from ganger_jobs.pods.security import check_runtime_class, with_security
from ganger_jobs.pods.sources import Sources
from ganger_jobs.pods.volumes import VolumeReader
from ganger_jobs.site import Image

MAX_CONTAINERS = 32


class NoImageError(GangerError):
    """The job was written for plain processes, which is no fault if there are nodes for those."""


class Template(NamedTuple):
    """A pod template, opened."""

    replica_type: str
    pod: Fields
    regular: dict[str, Fields]
    """The containers by name, the main one first."""
    initial: dict[str, Fields]
    amounts: dict[str, tuple[Amounts, Amounts]]
    """Each container's requests and limits."""


class TemplateReader:
    """Reads the replica types of one job, to run as plain processes. Other runtimes extend it."""

    runtime: ClassVar[Runtime] = Runtime.PROCESS
    runs_on: ClassVar[tuple[str, ...]] = (Runtime.PROCESS.value, Runtime.PODMAN.value)
    """The runtimes of the nodes that can run its tasks."""
    runs_images: ClassVar[bool] = False
    """If not, its tasks use the host's programs, and the submitter's directory and `PATH`."""
    has_kubernetes_labels: ClassVar[bool] = False
    """Whether those nodes have the labels that a kubelet gives."""
    least_ports: ClassVar[int] = 0
    """What each replica is granted even if its framework needs none."""

    def __init__(
        self, kind: type[Framework], settings: Settings, sources: Sources, namespace: str
    ) -> None:
        self._kind = kind
        self._settings = settings
        self._sources = sources
        self._namespace = namespace

    def read(self, replica_type: str, count: int, group: Fields) -> ReplicaGroup:
        template = group.child("template", required=True)
        pod = template.child("spec", required=True)
        regular, initial = self._containers(replica_type, pod)
        amounts = {
            name: read_requests(fields.child("resources"))
            for name, fields in (regular | initial).items()
        }
        opened = Template(replica_type, pod, regular, initial, amounts)
        if pod.raw("schedulingGates"):
            pod.obstacle("nothing would lift them: use spec.runPolicy.suspend", "schedulingGates")
        contents = self._pod(opened)
        requests = pod_requests(
            (amounts[name][0] for name in regular),
            ((amounts[each.name][0], each.sidecar) for each in contents.init_containers),
        )
        if requests.get("gpu", 0) > 1 and requests["gpu"] % 1:
            raise pod.error("the containers' GPUs must add up to whole ones, or a part of one")
        grace, choice = self._grace(pod), self._node_choice(opened)
        containers = contents.containers + contents.init_containers
        if not self.runs_images and any(each.needs_namespace for each in containers):
            choice.selector[MOUNTS_LABEL] = ("yes",)
        choice.selector.update(self._only_nodes_that_serve_the_user())
        metadata = template.child("metadata")
        metadata.skip("creationTimestamp")
        return ReplicaGroup(
            type=replica_type,
            count=count,
            restart_policy=self._restart_policy(group, pod),
            resources=with_defaults(in_ganger_units(requests), self._sources.site.per_gpu),
            pod=replace(
                contents,
                labels=_marks(metadata.child("labels")),
                annotations=_marks(metadata.child("annotations")),
            ),
            grace_seconds=grace,
            selector=choice.selector,
            nodes=choice.nodes,
            partition=choice.partition,
            manifest_port=self._port(next(iter(regular.values()))),
        )

    def _only_nodes_that_serve_the_user(self) -> dict[str, tuple[str, ...]]:
        options, served = self._sources.options, self._sources.fleet.users
        if options.admin or {"", options.user} >= set(served):
            return {}
        if {"", options.user}.isdisjoint(served):
            raise GangerError(
                Reason.FORBIDDEN,
                f"no node runs jobs of {options.user}: the agents are not root, so the job would "
                f"run as {served[0]} and reach that account's files. Run the agents as root, or "
                "with --trial to try Ganger out with made-up users",
            )
        return {USER_LABEL: ("", options.user)}

    def _grace(self, pod: Fields) -> float | None:
        options, key = self._sources.options, "terminationGracePeriodSeconds"
        asked = pod.integer(key)
        if options.scheduling.HasField("grace_seconds"):
            return options.scheduling.grace_seconds
        if asked is not None and (fault := options.fault_in_grace(asked)):
            raise pod.error(fault, key)
        return asked

    def _pod(self, template: Template) -> Pod:
        environment = EnvironmentReader(self._sources, self._namespace, template.amounts)
        volumes = self._volumes(template.pod, environment)
        check_runtime_class(template.pod)
        template.pod.child("dnsConfig")  # Its options are harmless, unlike its servers.

        def read_container(name: str, fields: Fields) -> Container:
            container = self._with_settings(template, name, fields, environment)
            if container.sidecar and fields.has("startupProbe"):
                message = "is not waited for: let the next container wait for this sidecar itself"
                fields.obstacle(message, "startupProbe")
            container = with_security(container, fields, template.pod, self._sources.options.user)
            return volumes.apply(self._in_directory(container), fields, self._kind.moved_paths)

        return Pod(
            containers=tuple(read_container(*entry) for entry in template.regular.items()),
            init_containers=tuple(read_container(*entry) for entry in template.initial.items()),
            service_account=_service_account(template.pod),
            directories=tuple(volumes.directories),
            files=tuple(volumes.files),
            memory_directories=volumes.memory_directories,
        )

    def _volumes(self, pod: Fields, environment: EnvironmentReader) -> VolumeReader:
        if self._sources.fleet.can_mount:
            return VolumeReader(pod, self._sources, self._namespace)
        return MovingVolumeReader(pod, self._sources, self._namespace, environment.secret)

    def _with_settings(
        self, template: Template, name: str, fields: Fields, environment: EnvironmentReader
    ) -> Container:
        is_main = name == next(iter(template.regular))
        return replace(
            self._container(name, fields, template.replica_type if is_main else ""),
            env=tuple(environment.read(fields, name)),
            sidecar=name in template.initial and bool(fields.choice("restartPolicy", ["Always"])),
            limits=in_ganger_units(template.amounts[name][1]),
        )

    def _node_choice(self, template: Template) -> NodeChoice:
        return read_node_choice(
            template.pod, self.runtime, self.runs_on, on_hosts=not self.has_kubernetes_labels
        )

    def _containers(
        self, replica_type: str, pod: Fields
    ) -> tuple[dict[str, Fields], dict[str, Fields]]:
        """The regular containers, the main one first, and the init containers; each by name."""
        regular: dict[str, Fields] = {}
        initial: dict[str, Fields] = {}
        for key, named in (("containers", regular), ("initContainers", initial)):
            entries = pod.children(key, required=named is regular)
            if len(entries) > MAX_CONTAINERS:
                raise pod.error(f"has more than the limit of {MAX_CONTAINERS} containers", key)
            for fields in entries:
                nameless_will_do = not self._kind.needs_image and len(entries) == 1
                name = fields.word("name", required=not nameless_will_do) or key
                if name in regular or name in initial:
                    raise fields.error(f"another container is named {name!r} too", "name")
                named[name] = fields
        first = next(iter(regular))
        main = self._settings.main_container_of(replica_type) or self._kind.main_container or first
        if main not in regular:
            if len(regular) > 1:
                raise pod.error(f"the main container must be named {main!r}", "containers")
            regular[first].warn(f"taken as the main container, which Kubeflow names {main!r}")
            main = first
        return {main: regular[main]} | regular, initial

    def _container(self, name: str, fields: Fields, main_of: str) -> Container:
        """`main_of` is the replica type, if this is its main container."""
        image = fields.word("image", required=self._kind.needs_image)
        stand_in = self._sources.site.image(image) or Image()
        command, arguments = fields.texts("command"), fields.texts("args")
        written = command + arguments if command else ()
        if main_of and (instead := self._kind.command_instead(main_of, written)):
            command, arguments = instead, ()
        elif not (command := command or tuple(map(escape, stand_in.entrypoint))):
            remedy = "add `command`"
            if image:
                line = f"images: {{{json.dumps(image)}: {{entrypoint: [PROGRAM, ARGUMENT]}}}}"
                remedy += f", or add `{line}` to the site file"
            fields.obstacle(f"has no command, and plain hosts have no image to run: {remedy}")
            arguments = ()
        elif not command[0]:
            fields.obstacle("the program's name is empty", "command[0]")
        return Container(
            name=name,
            image=image,
            command=command + arguments,
            site_env=self._sources.site.env | stand_in.env,
            working_directory=fields.text("workingDir") or stand_in.working_directory,
            pre_stop=read_pre_stop(fields),
        )

    def _in_directory(self, container: Container) -> Container:
        """A relative working directory starts at the submitter's."""
        directory = container.working_directory
        if not directory or directory.startswith("/"):
            return container
        directory = posixpath.join(self._sources.options.working_directory, directory)
        return replace(container, working_directory=directory)

    def _restart_policy(self, group: Fields, pod: Fields) -> RestartPolicy:
        policy = group.choice("restartPolicy", list(RestartPolicy))
        policy = policy or self._kind.default_restart_policy
        if pod.word("restartPolicy") not in ("", policy):
            where = group.path_to("restartPolicy")
            pod.warn(f"has no effect: what counts is {where}, here {policy}", "restartPolicy")
        return policy

    def _port(self, container: Fields) -> int | None:
        """The port with the kind's name for it. Others are left unread: nobody grants them."""
        for port in container.children("ports"):
            if self._kind.port_name and port.data.get("name") == self._kind.port_name:
                port.skip("name", "protocol")
                port.raw("containerPort", required=True)
                return port.integer("containerPort", least=1, most=65535)
        return self._kind.default_port


def read_pre_stop(container: Fields) -> tuple[str, ...]:
    lifecycle = container.child("lifecycle")
    if lifecycle.data.get("stopSignal") == "SIGTERM":
        lifecycle.skip("stopSignal")
    hook = lifecycle.child("preStop")
    if seconds := hook.child("sleep").integer("seconds"):
        return ("sleep", str(seconds))
    return hook.child("exec").texts("command")


def _marks(marks: Fields) -> dict[str, str]:
    """Labels or annotations. Few are ever used, so an unquoted `false` is no cause to refuse."""
    return {
        key: json.dumps(value) if isinstance(value, bool | float) else marks.text(key)
        for key, value in marks.data.items()
    }


def _service_account(pod: Fields) -> str:
    """For field references only, so it stays among the fields that have no effect."""
    name = pod.data.get("serviceAccountName")
    return name if isinstance(name, str) and name.isprintable() and len(name) < 254 else "default"
