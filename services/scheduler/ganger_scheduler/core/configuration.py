"""The queue file in force."""

from contextlib import suppress
from dataclasses import replace

from google.protobuf.message import DecodeError

from ganger.limits import MAX_NAME
from ganger.v1 import scheduler_pb2
from ganger.v1.demand_pb2 import DEMAND_STATE_ACCEPTED, Verdict
from ganger.v1.scheduler_pb2 import ApplyQueueConfigRequest, ApplyQueueConfigResponse
from ganger_common.core.interface import Outbox, Stored
from ganger_common.documents import Budget
from ganger_scheduler import queues
from ganger_scheduler.core.faults import report
from ganger_scheduler.core.storage.tables import DEMANDS, QUEUE_FILE
from ganger_scheduler.engine import Engine

YAML_NAME = "queues.yaml"


def stored_config(stored: Stored, out: Outbox) -> tuple[queues.QueueConfig, str]:
    """And, if the stored file cannot be read any more, why no new demand is taken."""
    for _, file_name, text, in_force in stored.rows(QUEUE_FILE):
        try:
            if in_force is not None:
                return queues.from_text(in_force, YAML_NAME), ""
            return queues.from_text(text, file_name), ""
        except Exception as error:
            report(out, "the stored queue file", error)
            fault = f"the stored queue file cannot be read, so an admin must apply one: {error}"
            return _stand_in(stored), fault
    return queues.default_config(), ""


def _stand_in(stored: Stored) -> queues.QueueConfig:
    """Stopped queues for the demands that there are, so that they run on and nobody is evicted."""
    place, leaves = DEMANDS.columns.index("verdict"), set()
    for row in stored.rows(DEMANDS):
        with suppress(DecodeError, TypeError):
            if (verdict := Verdict.FromString(row[place])).state == DEMAND_STATE_ACCEPTED:
                leaves.add(verdict.queue)
    names = [leaf.split(".") for leaf in leaves or ["root.default"]]
    paths = sorted({".".join(each[: depth + 1]) for each in names for depth in range(len(each))})
    tree = {}
    for path in paths:
        children = tuple(each for each in paths if each.rpartition(".")[0] == path)
        tree[path] = queues.Queue(
            path, children, {queues.ANY: queues.Share(0.0, 1.0)}, stopped=True
        )
    return queues.QueueConfig(tree, preemption=queues.Preemption(enabled=False), built_in=True)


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

    def apply(
        self, user: str, request: ApplyQueueConfigRequest, written: queues.QueueConfig
    ) -> ApplyQueueConfigResponse:
        file_name, text = _name_of(request.config), request.config.text
        if request.validate_only:
            refreshed = self._engine.check_config(written)
        else:
            refreshed = self._engine.reconfigure(written)
            # A restart takes up the file's calculator, but leaves a stopped queue stopped.
            config = replace(queues.as_written(self._engine.config), calculator=written.calculator)
            in_force = None if config == written else queues.to_yaml(config)
            self._file = scheduler_pb2.QueueConfig(file_name=file_name, text=text)
            self._out.put(QUEUE_FILE, 1, file_name, text, in_force)
            self._out.note("queues applied", user=user, changes=len(refreshed.changes))
        return ApplyQueueConfigResponse(changes=refreshed.changes, warnings=refreshed.warnings)
