"""Pod templates whose images are run, as podman does on plain hosts."""

from collections.abc import Mapping
from dataclasses import replace

from ganger.runtimes import Runtime
from ganger.v1 import task_pb2
from ganger_jobs.documents.fields import Fields
from ganger_jobs.model.spec import Container, Mount, ReplicaId
from ganger_jobs.pods.environment import EnvironmentReader
from ganger_jobs.pods.tasks import TaskBuilder
from ganger_jobs.pods.template import NoImageError, TemplateReader, read_pre_stop
from ganger_jobs.pods.volumes import VolumeReader

# A container's first process ignores the signals that it has no handler for.
_ENDING_ON_SIGTERM = ("/bin/sh", "-c", 'trap exit TERM; "$@" & wait', "sh")


class ImageVolumeReader(VolumeReader):
    """An image has nothing of the host, so every mount is made. The agent gives it a /dev/shm."""

    _scratch_left_alone = ("/dev/shm",)
    _has_memory_volumes = False

    def apply(self, container: Container, fields: Fields, moved: Mapping[str, str]) -> Container:
        mounts = {path: Mount(host_path, path) for path, host_path in moved.items()}
        mounts |= {each.mount.path: each.mount for each in self._mounts(container, fields)}
        return replace(container, mounts=tuple(mounts.values()))


class ImageTemplateReader(TemplateReader):
    runtime = Runtime.PODMAN
    runs_on = (Runtime.PODMAN.value,)
    runs_images = True

    def _volumes(self, pod: Fields, environment: EnvironmentReader) -> VolumeReader:
        return ImageVolumeReader(pod, self._sources, self._namespace)

    def _container(self, name: str, fields: Fields, main_of: str) -> Container:
        image = fields.word("image", required=self._kind.needs_image)
        if not image and fields.notes.to_run:
            error = fields.error(f"is required to run with {self.runtime}", "image")
            raise NoImageError(error.reason, error.message)
        if needs := self._kind.image_needs.get(main_of):
            fields.warn(f"must have {needs}", "image")
        command, arguments = fields.texts("command"), fields.texts("args")
        written = command + arguments if command else ()
        if main_of and (instead := self._kind.command_instead(main_of, written)):
            command, arguments = _ENDING_ON_SIGTERM + instead, ()
        return Container(
            name=name,
            image=image,
            command=command + arguments,
            entrypoint_words=len(command),
            site_env=self._sources.site.env,
            working_directory=fields.text("workingDir"),
            pre_stop=read_pre_stop(fields),
            image_pull_policy=(
                fields.choice("imagePullPolicy", ["Always", "IfNotPresent", "Never"]) or ""
            ),
        )

    def _in_directory(self, container: Container) -> Container:
        return container


class ImageTaskBuilder(TaskBuilder):
    def _fill(
        self,
        task: task_pb2.Task,
        replica: ReplicaId,
        injected: Mapping[str, str],
        identity: Mapping[str, str],
    ) -> None:
        task.use_images = True
        super()._fill(task, replica, injected, identity)

    def _container(
        self, replica: ReplicaId, container: Container, injected: Mapping[str, str]
    ) -> task_pb2.Container:
        built = super()._container(replica, container, injected)
        built.image_entrypoint = not container.entrypoint_words
        built.image_pull_policy = container.image_pull_policy
        return built
