"""Tasks whose images are run, as podman does on plain hosts."""

from collections.abc import Mapping

from ganger.v1 import task_pb2
from ganger_jobs.model.spec import Container, ReplicaId
from ganger_jobs.pods.tasks import TaskBuilder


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
