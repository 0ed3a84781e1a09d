"""The queue file in force."""

from dataclasses import replace

from ganger.limits import MAX_NAME
from ganger.v1 import scheduler_pb2
from ganger.v1.scheduler_pb2 import ApplyQueueConfigRequest, ApplyQueueConfigResponse
from ganger_common.core import Outbox, Stored
from ganger_common.documents import Budget
from ganger_scheduler import queues
from ganger_scheduler.core.tables import QUEUE_FILE
from ganger_scheduler.engine import Engine

YAML_NAME = "queues.yaml"


def stored_config(stored: Stored) -> queues.QueueConfig:
    for _, file_name, text, in_force in stored.rows(QUEUE_FILE):
        if in_force is not None:
            return queues.from_text(in_force, YAML_NAME)
        return queues.from_text(text, file_name)
    return queues.default_config()


def read_config(file: scheduler_pb2.QueueConfig) -> queues.QueueConfig:
    Budget().admit(text := file.text, _name_of(file))
    return queues.from_text(text, _name_of(file))


def _name_of(file: scheduler_pb2.QueueConfig) -> str:
    return file.file_name[-MAX_NAME:] or YAML_NAME


class Configuration:
    def __init__(self, stored: Stored, out: Outbox, engine: Engine) -> None:
        self._out = out
        self._engine = engine
        self._file: scheduler_pb2.QueueConfig | None = None
        for _, file_name, text, _ in stored.rows(QUEUE_FILE):
            self._file = scheduler_pb2.QueueConfig(file_name=file_name, text=text)

    def file(self) -> scheduler_pb2.QueueConfig:
        """The file as it was applied, comments and all."""
        if self._file is not None:
            return self._file
        text = queues.to_yaml(self._engine.config)
        return scheduler_pb2.QueueConfig(file_name=YAML_NAME, text=text)

    def apply(self, user: str, request: ApplyQueueConfigRequest) -> ApplyQueueConfigResponse:
        file_name, text = _name_of(request.config), request.config.text
        written = read_config(request.config)
        if request.validate_only:
            refreshed = self._engine.check_config(written)
        else:
            refreshed = self._engine.reconfigure(written)
            # A restart takes up the file's calculator, but leaves a stopped queue stopped.
            config = replace(self._engine.config, calculator=written.calculator)
            in_force = None if config == written else queues.to_yaml(config)
            self._file = scheduler_pb2.QueueConfig(file_name=file_name, text=text)
            self._out.put(QUEUE_FILE, 1, file_name, text, in_force)
            self._out.note("queues applied", user=user, changes=len(refreshed.changes))
        return ApplyQueueConfigResponse(changes=refreshed.changes, warnings=refreshed.warnings)
